/* What one lane's slots remember of their last mutations, in memory that outlives the process.
 * Whichever instruction the process dies at, what is there is true. */
#pragma once

#include "net/limits.h"

struct ledger;

enum ledger_verdict {
	LEDGER_NEW,     /* it has never started */
	LEDGER_RUNNING, /* it started, and no reply was recorded */
	LEDGER_DONE,
};

size_t ledger_size(unsigned slot_count);
unsigned ledger_slot_count(size_t size);

/* Takes up the ledger in this memory. If there is none, or it is damaged, starts one with this
 * epoch, which is not 0. A client that sees another epoch knows that its earlier requests are
 * forgotten. */
struct ledger *ledger_attach(void *memory, size_t size, uint64_t new_epoch);
uint64_t ledger_epoch(const struct ledger *ledger);

/* The slot's last recorded sequence, or 0. */
uint64_t ledger_sequence(const struct ledger *ledger, unsigned slot);
/* With LEDGER_DONE, copies the kept reply, of NET_KEPT_MAX bytes at most. */
enum ledger_verdict ledger_find(const struct ledger *ledger, unsigned slot, uint64_t sequence,
                                void *reply, size_t *length);
void ledger_start(struct ledger *ledger, unsigned slot, uint64_t sequence);
void ledger_finish(struct ledger *ledger, unsigned slot, const void *reply, size_t length);
