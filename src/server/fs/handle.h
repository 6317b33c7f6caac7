/* File handles: what names an object for good, and the seal that keeps clients from making one up.
 *
 * On the wire: a byte with the file's type; the inode number; the kernel's own handle, or
 * where that is no use the stamp; and the seal. */
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include "proto/types.h"
#include "util/hash.h"
#include "util/key/key.h"

struct inode_id {
	uint64_t ino;       /* under the mount that it was reached by, whose rules apply to it */
	uint64_t stamp;     /* tells apart the objects that have had this number */
	uint64_t shown_ino; /* as clients see it, under any mount; not in a sealed handle */
};

union kernel_handle {
	struct file_handle head;
	char room[sizeof(struct file_handle) + MAX_HANDLE_SZ];
};

struct handle {
	struct inode_id id;
	mode_t type;                        /* S_IF* */
	uint8_t kernel_type, kernel_length; /* the length is 0 without a kernel handle */
	uint8_t kernel_bytes[MAX_HANDLE_SZ];
};

static inline bool inode_id_equal(struct inode_id a, struct inode_id b)
{
	return a.ino == b.ino && a.stamp == b.stamp;
}

/* Whether an object that later gets this one's number would have the same handle. */
static inline bool handle_is_weak(const struct handle *handle)
{
	return handle->id.stamp == handle->type;
}

static inline uint64_t inode_id_hash(struct inode_id id)
{
	return hash_number(id.ino) ^ id.stamp;
}

/* The stamp of an object with this kernel handle. */
static inline uint64_t stamp_of(int type, const void *bytes, size_t length)
{
	return hash_bytes_stable((uint64_t)type, bytes, length);
}

/* Returns the part of `bytes` that it filled. */
struct span handle_seal(const struct handle *handle, const struct key *key,
                        uint8_t bytes[HANDLE_MAX]);
/* -ESTALE unless it was sealed with this key. */
int handle_unseal(struct handle *handle, const struct key *key, struct span sealed);
