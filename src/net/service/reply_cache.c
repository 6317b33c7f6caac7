#include "net/service/reply_cache.h"

#include <stdatomic.h>
#include <string.h>

/* Names this layout. The memory never leaves the machine, so its byte order is the machine's. */
#define REPLY_CACHE_MAGIC UINT64_C(0x31726567646c6c70)
#define MARK_DONE UINT64_C(1)

struct record {
	/* The sequence, shifted left, and MARK_DONE. One store moves a record between states, and
	 * the reply is only written while the mark says that it means nothing. */
	_Atomic uint64_t mark;
	uint64_t length;
	uint8_t reply[NET_KEPT_MAX];
	uint64_t seal; /* the epoch, so that a record that was cut off or wiped is noticed */
};

struct reply_cache {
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

size_t reply_cache_size(unsigned slot_count)
{
	return sizeof(struct reply_cache) + slot_count * sizeof(struct record);
}

unsigned reply_cache_slot_count(size_t size)
{
	size_t count = (size - sizeof(struct reply_cache)) / sizeof(struct record);

	return (unsigned)MIN(count, NET_QUEUE_DEPTH_MAX + 1);
}

static bool is_whole(const struct reply_cache *reply_cache, unsigned slot_count)
{
	if (reply_cache->magic != REPLY_CACHE_MAGIC || !reply_cache->epoch ||
	    !reply_cache->sealed_count || reply_cache->sealed_count > slot_count)
		return false;
	for (unsigned slot = 0; slot < reply_cache->sealed_count; slot++)
		if (reply_cache->records[slot].seal != reply_cache->epoch)
			return false;
	return true;
}

struct reply_cache *reply_cache_attach(void *memory, size_t size, uint64_t new_epoch)
{
	struct reply_cache *reply_cache = memory;
	unsigned slot_count = reply_cache_slot_count(size);

	if (!is_whole(reply_cache, slot_count)) {
		commit(&reply_cache->sealed_count, 0);
		reply_cache->magic = REPLY_CACHE_MAGIC;
		reply_cache->epoch = new_epoch;
	}
	for (uint64_t slot = reply_cache->sealed_count; slot < slot_count; slot++) {
		commit(&reply_cache->records[slot].mark, 0);
		reply_cache->records[slot].seal = reply_cache->epoch;
	}
	commit(&reply_cache->sealed_count, slot_count);
	return reply_cache;
}

uint64_t reply_cache_epoch(const struct reply_cache *reply_cache)
{
	return reply_cache->epoch;
}

uint64_t reply_cache_sequence(const struct reply_cache *reply_cache, unsigned slot)
{
	return reply_cache->records[slot].mark >> 1;
}

enum reply_cache_result reply_cache_find(const struct reply_cache *reply_cache, unsigned slot,
                                         uint64_t sequence, void *reply, size_t *length)
{
	const struct record *record = &reply_cache->records[slot];

	if (reply_cache_sequence(reply_cache, slot) != sequence)
		return REPLY_CACHE_NEW;
	if (!(record->mark & MARK_DONE) || record->length > NET_KEPT_MAX)
		return REPLY_CACHE_RUNNING;
	*length = record->length;
	memcpy(reply, record->reply, *length);
	return REPLY_CACHE_DONE;
}

void reply_cache_start(struct reply_cache *reply_cache, unsigned slot, uint64_t sequence)
{
	commit(&reply_cache->records[slot].mark, sequence << 1);
}

void reply_cache_finish(struct reply_cache *reply_cache, unsigned slot, const void *reply,
                        size_t length)
{
	struct record *record = &reply_cache->records[slot];

	REQUIRE(length <= NET_KEPT_MAX);
	record->length = length;
	memcpy(record->reply, reply, length);
	commit(&record->mark, record->mark | MARK_DONE);
}
