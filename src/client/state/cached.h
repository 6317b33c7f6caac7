/* What each node records of the kernel's cache. Only client/cache looks inside. It is packed, since
 * there may be millions. */
#pragma once

#include <stdatomic.h>

#include "client/state/extent.h"
#include "proto/types.h"

struct kept_attributes {
	uint64_t size, blocks, birth_ns;
	int64_t seconds[3]; /* atime, mtime and ctime */
	uint32_t nanoseconds[3];
	uint32_t nlink, uid, gid;
	uint32_t rdev; /* as wide as the kernel's */
	uint16_t mode;
	uint8_t limit, flags;
};

static inline struct kept_attributes attributes_pack(const struct attributes *from)
{
	return (struct kept_attributes){
		.size = from->size,
		.blocks = from->blocks,
		.birth_ns = from->birth_ns,
		.seconds = {from->atime.tv_sec, from->mtime.tv_sec, from->ctime.tv_sec},
		.nanoseconds = {(uint32_t)from->atime.tv_nsec, (uint32_t)from->mtime.tv_nsec,
	                        (uint32_t)from->ctime.tv_nsec},
		.nlink = from->nlink,
		.uid = from->uid,
		.gid = from->gid,
		.rdev = (uint32_t)from->rdev,
		.mode = (uint16_t)from->mode,
		.limit = from->limit,
		.flags = from->flags};
}

/* They have no grant. */
static inline struct attributes attributes_unpack(const struct kept_attributes *from, uint64_t ino)
{
	return (struct attributes){.ino = ino,
	                           .size = from->size,
	                           .blocks = from->blocks,
	                           .birth_ns = from->birth_ns,
	                           .rdev = from->rdev,
	                           .atime = {from->seconds[0], from->nanoseconds[0]},
	                           .mtime = {from->seconds[1], from->nanoseconds[1]},
	                           .ctime = {from->seconds[2], from->nanoseconds[2]},
	                           .mode = from->mode,
	                           .nlink = from->nlink,
	                           .uid = from->uid,
	                           .gid = from->gid,
	                           .limit = from->limit,
	                           .flags = from->flags};
}

/* Guarded by the node's lock. */
struct cached {
	/* The newest known, with the stamps of their request's departure and of its reply. */
	struct kept_attributes attributes;
	uint64_t asked_stamp, stored_stamp;
	uint64_t written_stamp; /* when a write of ours last ended */
	uint64_t granted_until_ns;
	uint64_t shown_until_ns;    /* the kernel may trust its attributes until then */
	uint64_t contents_until_ns; /* the grant that came with the listing, or the last OPEN */

	/* The kernel ignores a size that crosses another, so its own lies between these. */
	uint64_t size_min, size_max;
	struct extent pages;    /* outside which the kernel has none */
	uint64_t padded_from;   /* where a page has zeros for the end of the file, or NO_PADDING */
	uint64_t pages_version; /* the server's, or 0 if the next open must drop them */
	uint64_t late_reply_ns; /* see cache/late.c */

	struct open_node *open;
	struct node_jobs *jobs;
	struct twins *twins; /* if so, each of its pages has one */
	uint16_t sweep;
	uint16_t links_held;        /* gone, but still in the kernel's count: see cache/links.c */
	uint8_t size_pin;           /* which pin, or 0: see cache/sizes.c */
	bool is_on_offer : 1;       /* see cache_take_offer() */
	bool birth_was_asked : 1;   /* see cache_birth_asked() */
	bool changed_by_us : 1;     /* so new attributes are no sign of another's change */
	bool pages_are_exact : 1;   /* all were read since the attributes were found stable */
	bool root_may_read : 1;     /* as its last OPEN showed */
	bool size_may_go_back : 1;  /* by a late reply, after another descriptor's write */
	bool may_be_truncating : 1; /* a late reply sets the size, and then zeroes a page's end */
	bool rights_are_old : 1;    /* the kernel may have an earlier mode, owner or link count */
	bool was_noticed : 1;       /* another has changed its bytes since it was last opened */
};

/* A cached name has stopped leading to an object, and a path walk may still have come by it.
 * Guarded by the names' lock. */
struct loss {
	/* The last notice before it. 0 if the changer cannot have waited for the kernel. */
	_Atomic uint64_t after_notice;
	uint64_t latest_after_notice; /* the same for the latest, if there are several */
	uint64_t ended_ns;            /* when the kernel last dropped such a name */
	uint32_t pending;
	atomic_bool is_overdue; /* the kernel still has it, and its changer has gone on */
};
