/* What one lane's slots remember of their last mutations, in memory that outlives the process.
 * Whichever instruction the process dies at, what is there is true. */
#pragma once

#include "net/limits.h"

struct reply_cache;

enum reply_cache_result {
	REPLY_CACHE_NEW,     /* it has never started */
	REPLY_CACHE_RUNNING, /* it started, and no reply was recorded */
	REPLY_CACHE_DONE,
};

size_t reply_cache_size(unsigned slot_count);
unsigned reply_cache_slot_count(size_t size);

/* Takes up the reply cache in this memory. If there is none, or it is damaged, starts one with this
 * epoch, which is not 0. A client that sees another epoch knows that its earlier requests are
 * forgotten. */
struct reply_cache *reply_cache_attach(void *memory, size_t size, uint64_t new_epoch);
uint64_t reply_cache_epoch(const struct reply_cache *reply_cache);

/* The slot's last recorded sequence, or 0. */
uint64_t reply_cache_sequence(const struct reply_cache *reply_cache, unsigned slot);
/* With REPLY_CACHE_DONE, copies the kept reply, of NET_KEPT_MAX bytes at most. */
enum reply_cache_result reply_cache_find(const struct reply_cache *reply_cache, unsigned slot,
                                         uint64_t sequence, void *reply, size_t *length);
void reply_cache_start(struct reply_cache *reply_cache, unsigned slot, uint64_t sequence);
void reply_cache_finish(struct reply_cache *reply_cache, unsigned slot, const void *reply,
                        size_t length);
