/* One session's open files, under the ids that its client chose. Any thread may use them. */
#pragma once

#include "server/fs/object.h"
#include "server/notify/holders.h"
#include "util/loop/workers.h"

/* What was checked at open, and is never checked again. */
struct file_access {
	uint8_t flags;     /* OPEN_READ, OPEN_WRITE, OPEN_EXECUTE and OPEN_APPEND; 0 for a hold */
	uint32_t uid, gid; /* the opener's, after squashing */
};

struct open_file {
	uint64_t id;
	struct file_access access;
	struct descriptor *descriptor;
	struct holders *holders;
	struct holder *holder;
	int fd;        /* the descriptor's */
	int direct_fd; /* the same file with O_DIRECT, or -1 */
	/* Buffered writes queue for the inode's lock anyway, and here they hold no thread. Whatever
	 * moves the file position runs on it too. */
	struct strand strand;
	/* Writes that came before the ones that should extend the file first: see
	 * ops/write_order.h. */
	pthread_mutex_t mutex;
	struct list early;
	_Atomic uint64_t writes_ended;
	bool last_write_failed;
	/* As of the last check, which is repeated as the file is written. */
	atomic_bool near_full;
	_Atomic uint64_t unchecked_bytes, checked_ns;
	atomic_uint references;
	struct hash_link link;
};

/* Descriptors that all sessions' open files and locks may take between them. */
struct file_budget {
	atomic_uint used;
	unsigned limit;
};

struct files {
	pthread_mutex_t mutex;
	struct hash table;
	struct export *export;
	struct file_budget *budget;
	atomic_uint used; /* of the budget */
	atomic_uint count, limit;
};

void files_init(struct files *files, struct export *export, struct file_budget *budget);
void files_fini(struct files *files);

/* Claims one descriptor. No session gets the whole budget. */
bool files_charge(struct files *files);
void files_refund(struct files *files);

/* Claims room for a file, or fails with -ENFILE. Exactly one of the next two must follow. */
int files_reserve(struct files *files);
void files_unreserve(struct files *files);
/* Takes over what the model has: `id`, `access`, `holders`, `holder`, `near_full`, and both
 * descriptors, of which the second, if any, has been charged. A file that had this id is
 * closed. */
void files_add(struct files *files, const struct open_file *model, const struct object *object,
               uint64_t runner);
void files_remove(struct files *files, uint64_t id);

/* A reference, or NULL. */
struct open_file *files_get(struct files *files, uint64_t id);
/* NULL is allowed. */
void open_file_put(struct open_file *file);
