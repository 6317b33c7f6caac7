/* One session's locks. They are taken on the backing files, so that local programs and other
 * servers see them, through one open description for each owner, file and kind. For workers. */
#pragma once

#include "server/session/files.h"
#include "server/session/ranges.h"

/* It exists while it holds something. */
struct lock_holder {
	struct inode_id id;
	uint64_t owner;
	bool is_flock;
	uint32_t pid;
	int fd;
	int guard_fd; /* see session/sqlite.h, or negative */

	unsigned access; /* OPEN_READ and OPEN_WRITE, as `fd` has them */
	struct ranges ranges;
	struct hash_link link;
};

struct locks {
	pthread_mutex_t mutex;
	struct hash holders; /* by file */
	struct files *files;
	atomic_uint count, limit; /* of ranges */
	atomic_bool
		may_guard; /* a session that only reads must not keep a database's writers out */
};

void locks_init(struct locks *locks, struct files *files);
/* Releases everything, and calls `released` after each holder. */
void locks_fini(struct locks *locks, void (*released)(void *context, struct inode_id id),
                void *context);

/* -EAGAIN on a conflict, and -ENOLCK past a limit. Either way, *released says whether someone who
 * was kept waiting may now go ahead. */
int locks_set(struct locks *locks, const struct open_file *file, const struct lock *lock,
              bool is_flock, bool *released);

bool locks_holds(struct locks *locks, struct inode_id id, uint64_t owner, bool is_flock);
int locks_test(struct locks *locks, const struct open_file *file, const struct lock *lock,
               struct lock *conflict);

/* From any thread. It does not wait for the disk, and so visits none if a lock call is stuck. */
void locks_visit(struct locks *locks, void (*visit)(struct hash_link *holder, void *context),
                 void *context);
