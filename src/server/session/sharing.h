/* Keeping the writers of one file, on several mounts, from undoing each other's bytes.
 *
 * A kernel writes a mapping back in whole pages. So a mount that shares a file keeps a copy of each
 * page, and sends only the bytes that differ from it, for the server to merge. A mount that opened
 * the file first has no copies until it has dropped its pages, and may be stopped. Until then the
 * server records which bytes the others write, and keeps its whole pages off those. */
#pragma once

#include "server/notify/subscriber.h"

struct shared_files {
	pthread_mutex_t mutex;
	struct hash table;
	_Atomic size_t mask_bytes;
};

/* One open for writing. */
struct sharer;

void shared_files_init(struct shared_files *files);
void shared_files_fini(struct shared_files *files);

/* Tells the other sessions that could map the file for writing. `may_map` says that this one can.
 */
struct sharer *sharer_new(struct shared_files *files, struct actor *actor, struct inode_id id,
                          bool may_map);
/* Takes NULL. */
void sharer_free(struct sharer *sharer);
/* Whether another session has had the file open for writing beside this open. */
bool sharer_has_company(const struct sharer *sharer);

/* The rest are for workers. Each change of the bytes comes between these two. The first returns
 * -STATUS_GRACE, with no need for the second, if too many bytes have been recorded. */
int sharer_begin_write(struct sharer *sharer, bool merges);
void sharer_end_write(struct sharer *sharer);
/* Records bytes that were written: those with a bit in `mask`, or with NULL all. */
void sharer_wrote(struct sharer *sharer, uint64_t offset, size_t length, const uint8_t *mask);
/* For whole pages that this sharer writes back: a mask of the bytes that no other has written, for
 * the caller to free. NULL if that is all of them. */
uint8_t *sharer_own_bytes(struct sharer *sharer, uint64_t offset, size_t length);
