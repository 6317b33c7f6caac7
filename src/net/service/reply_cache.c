#include "net/service/reply_cache.h"

#include <stdatomic.h>
#include <string.h>

/* Names this layout. The memory never leaves the machine, so its byte order is the machine's. */
#define LEDGER_MAGIC UINT64_C(0x31726567646c6c70)
#define MARK_DONE UINT64_C(1)

struct record {
	/* The sequence, shifted left, and MARK_DONE. One store moves a record between states, and
	 * the reply is only written while the mark says that it means nothing. */
	_Atomic uint64_t mark;
	uint64_t length;
	uint8_t reply[NET_KEPT_MAX];
	uint64_t seal; /* the epoch, so that a record that was cut off or wiped is noticed */
};

struct ledger {
	uint64_t magic, epoch;
	_Atomic uint64_t sealed_count;
	struct record records[];
};

/* A dead process's stores have all happened, in program order: only the compiler can reorder. */
static void commit(_Atomic uint64_t *word, uint64_t value)
{
	atomic_signal_fence(memory_order_seq_cst);
	atomic_store_explicit(word, value, memory_order_relaxed);
	atomic_signal_fence(memory_order_seq_cst);
}

size_t ledger_size(unsigned slot_count)
{
	return sizeof(struct ledger) + slot_count * sizeof(struct record);
}

unsigned ledger_slot_count(size_t size)
{
	size_t count = (size - sizeof(struct ledger)) / sizeof(struct record);

	return (unsigned)MIN(count, NET_QUEUE_DEPTH_MAX + 1);
}

static bool is_whole(const struct ledger *ledger, unsigned slot_count)
{
	if (ledger->magic != LEDGER_MAGIC || !ledger->epoch || !ledger->sealed_count ||
	    ledger->sealed_count > slot_count)
		return false;
	for (unsigned slot = 0; slot < ledger->sealed_count; slot++)
		if (ledger->records[slot].seal != ledger->epoch)
			return false;
	return true;
}

struct ledger *ledger_attach(void *memory, size_t size, uint64_t new_epoch)
{
	struct ledger *ledger = memory;
	unsigned slot_count = ledger_slot_count(size);

	if (!is_whole(ledger, slot_count)) {
		commit(&ledger->sealed_count, 0);
		ledger->magic = LEDGER_MAGIC;
		ledger->epoch = new_epoch;
	}
	for (uint64_t slot = ledger->sealed_count; slot < slot_count; slot++) {
		commit(&ledger->records[slot].mark, 0);
		ledger->records[slot].seal = ledger->epoch;
	}
	commit(&ledger->sealed_count, slot_count);
	return ledger;
}

uint64_t ledger_epoch(const struct ledger *ledger)
{
	return ledger->epoch;
}

uint64_t ledger_sequence(const struct ledger *ledger, unsigned slot)
{
	return ledger->records[slot].mark >> 1;
}

enum ledger_verdict ledger_find(const struct ledger *ledger, unsigned slot, uint64_t sequence,
                                void *reply, size_t *length)
{
	const struct record *record = &ledger->records[slot];

	if (ledger_sequence(ledger, slot) != sequence)
		return LEDGER_NEW;
	if (!(record->mark & MARK_DONE) || record->length > NET_KEPT_MAX)
		return LEDGER_RUNNING;
	*length = record->length;
	memcpy(reply, record->reply, *length);
	return LEDGER_DONE;
}

void ledger_start(struct ledger *ledger, unsigned slot, uint64_t sequence)
{
	commit(&ledger->records[slot].mark, sequence << 1);
}

void ledger_finish(struct ledger *ledger, unsigned slot, const void *reply, size_t length)
{
	struct record *record = &ledger->records[slot];

	REQUIRE(length <= NET_KEPT_MAX);
	record->length = length;
	memcpy(record->reply, reply, length);
	commit(&record->mark, record->mark | MARK_DONE);
}
