/* The descriptors by which objects can be reached at once, from any thread. */
#pragma once

#include <pthread.h>

#include "server/fs/volume.h"
#include "util/loop/loop.h"

enum descriptor_kind {
	/* Lately used. */
	DESCRIPTOR_DIRECTORY,
	/* A file that was just looked up. It stays openable for a moment even if it is replaced, so
	 * that the open which follows a lookup cannot lose a race. */
	DESCRIPTOR_FOUND,
	/* A large file that has just lost its name, which its remover may yet ask us to hold. */
	DESCRIPTOR_REMOVED,
	/* An open file's. It stays until it is withdrawn. */
	DESCRIPTOR_OPEN,
};

struct descriptor {
	int fd;
	enum descriptor_kind kind;
	uint64_t export; /* its export's serial number */
	struct inode_id id;
	struct volume volume;
	atomic_uint depth; /* a directory's, from ancestry_check() */
	uint64_t finder; /* the serial number of the session that looked it up, or 0 for several */
	uint64_t runner; /* that of the session which has it open to run it, or 0 */

	atomic_uint references;
	bool listed;
	uint64_t used_ns;
	uint64_t awaited_ns; /* it expires as if it were used then, at the earliest */
	struct hash_link link;
	struct list age_link;
};

struct descriptors {
	pthread_mutex_t mutex;
	struct hash table;
	struct list by_age[DESCRIPTOR_OPEN];
	unsigned counts[DESCRIPTOR_OPEN], limit;
};

/* `limit` is for each kind but the last. Past it, the oldest goes. */
void descriptors_init(struct descriptors *descriptors, unsigned limit);
void descriptors_fini(struct descriptors *descriptors);

/* Takes over model->fd. These two return a reference, or NULL if nothing is found. */
struct descriptor *descriptors_add(struct descriptors *descriptors, const struct descriptor *model);
struct descriptor *descriptors_find(struct descriptors *descriptors, uint64_t export,
                                    struct inode_id id);
void descriptor_put(struct descriptor *descriptor);

void descriptors_await(struct descriptors *descriptors, uint64_t export, struct inode_id id,
                       uint64_t awaited_ns);
void descriptors_withdraw(struct descriptors *descriptors, struct descriptor *descriptor);
/* Lets go of a file that was looked up, unless someone besides `finder` may be about to open it. */
void descriptors_forget_found(struct descriptors *descriptors, uint64_t export, struct inode_id id,
                              uint64_t finder);
/* Lets go of those of a kind, other than open ones, that have not been used since then. */
void descriptors_expire(struct descriptors *descriptors, enum descriptor_kind kind,
                        uint64_t since_ns);
void descriptors_expire_all(struct descriptors *descriptors, uint64_t since_ns);
/* When the newest DESCRIPTOR_REMOVED was added, or 0. */
uint64_t descriptors_last_removal_ns(struct descriptors *descriptors);
/* Whether any session but this one runs the file, through whichever export. */
bool descriptors_is_running(struct descriptors *descriptors, struct inode_id id, uint64_t session);
unsigned descriptors_cached(struct descriptors *descriptors);
