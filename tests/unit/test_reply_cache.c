#include <stdlib.h>

#include "net/service/reply_cache.h"
#include "unit.h"

#define SLOTS 4u

static char reply[NET_KEPT_MAX];
static size_t length;

/* Epoch 1, with sequence 7 done in slot 1 and sequence 8 running in slot 2. It has room to grow. */
static uint8_t *used_memory(void)
{
	uint8_t *memory = xcalloc(1, reply_cache_size(2 * SLOTS));
	struct reply_cache *reply_cache = reply_cache_attach(memory, reply_cache_size(SLOTS), 1);

	reply_cache_start(reply_cache, 1, 7);
	reply_cache_finish(reply_cache, 1, "kept", 5);
	reply_cache_start(reply_cache, 2, 6);
	reply_cache_finish(reply_cache, 2, "old", 4);
	reply_cache_start(reply_cache, 2, 8);
	return memory;
}

TEST_LOOP(reply_cache_is_taken_up_again_even_when_it_has_grown, 2)
{
	uint8_t *memory = used_memory();

	reply_cache_attach(memory, reply_cache_size(SLOTS << _i), 2);

	struct reply_cache *reply_cache =
		reply_cache_attach(memory, reply_cache_size(SLOTS << _i), 3);

	ck_assert_uint_eq(reply_cache_epoch(reply_cache), 1);
	ck_assert_int_eq(reply_cache_find(reply_cache, 1, 7, reply, &length), REPLY_CACHE_DONE);
	ck_assert_str_eq(reply, "kept");
	ck_assert_uint_eq(length, 5);
	ck_assert_int_eq(reply_cache_find(reply_cache, 1, 9, reply, &length), REPLY_CACHE_NEW);
	ck_assert_int_eq(reply_cache_find(reply_cache, 2, 8, reply, &length), REPLY_CACHE_RUNNING);
	free(memory);
}

TEST_LOOP(damaged_reply_cache_starts_a_new_epoch, 4)
{
	uint8_t *memory = used_memory();
	size_t size = reply_cache_size(_i == 3 ? SLOTS - 1 : SLOTS);

	if (_i == 0)
		memory[0]++;
	if (_i == 1)
		memset(memory + size - 100, 0, 100);
	if (_i == 2)
		memset(memory + reply_cache_size(1), 0xff,
		       reply_cache_size(2) - reply_cache_size(1));

	struct reply_cache *reply_cache = reply_cache_attach(memory, size, 2);

	ck_assert_uint_eq(reply_cache_epoch(reply_cache), 2);
	ck_assert_uint_eq(reply_cache_sequence(reply_cache, 1), 0);
	ck_assert_uint_eq(reply_cache_sequence(reply_cache, 2), 0);
	free(memory);
}
