#include <stdlib.h>

#include "net/service/reply_cache.h"
#include "unit.h"

#define SLOTS 4u

static char reply[NET_KEPT_MAX];
static size_t length;

/* Epoch 1, with sequence 7 done in slot 1 and sequence 8 running in slot 2. It has room to grow. */
static uint8_t *used_memory(void)
{
	uint8_t *memory = xcalloc(1, ledger_size(2 * SLOTS));
	struct ledger *ledger = ledger_attach(memory, ledger_size(SLOTS), 1);

	ledger_start(ledger, 1, 7);
	ledger_finish(ledger, 1, "kept", 5);
	ledger_start(ledger, 2, 6);
	ledger_finish(ledger, 2, "old", 4);
	ledger_start(ledger, 2, 8);
	return memory;
}

TEST_LOOP(ledger_is_taken_up_again_even_when_it_has_grown, 2)
{
	uint8_t *memory = used_memory();

	ledger_attach(memory, ledger_size(SLOTS << _i), 2);

	struct ledger *ledger = ledger_attach(memory, ledger_size(SLOTS << _i), 3);

	ck_assert_uint_eq(ledger_epoch(ledger), 1);
	ck_assert_int_eq(ledger_find(ledger, 1, 7, reply, &length), LEDGER_DONE);
	ck_assert_str_eq(reply, "kept");
	ck_assert_uint_eq(length, 5);
	ck_assert_int_eq(ledger_find(ledger, 1, 9, reply, &length), LEDGER_NEW);
	ck_assert_int_eq(ledger_find(ledger, 2, 8, reply, &length), LEDGER_RUNNING);
	free(memory);
}

TEST_LOOP(damaged_ledger_starts_a_new_epoch, 4)
{
	uint8_t *memory = used_memory();
	size_t size = ledger_size(_i == 3 ? SLOTS - 1 : SLOTS);

	if (_i == 0)
		memory[0]++;
	if (_i == 1)
		memset(memory + size - 100, 0, 100);
	if (_i == 2)
		memset(memory + ledger_size(1), 0xff, ledger_size(2) - ledger_size(1));

	struct ledger *ledger = ledger_attach(memory, size, 2);

	ck_assert_uint_eq(ledger_epoch(ledger), 2);
	ck_assert_uint_eq(ledger_sequence(ledger, 1), 0);
	ck_assert_uint_eq(ledger_sequence(ledger, 2), 0);
	free(memory);
}
