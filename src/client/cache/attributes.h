/* Attributes as each node keeps them, since there may be millions. */
#pragma once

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
