/* The values that file messages are made of. Errno values, mode bits and the flags of renameat2,
 * fallocate, lseek and setxattr travel as Linux numbers them on x86 and Arm. */
#pragma once

#include <time.h>

#include "util/cursor.h"

#define PROTO_REVISION 0x3fffu
#define PROTO_REVISION_OLDEST 0x1fffu /* of a mount that the server admits: release 0.2.0 */

#define HANDLE_MAX 176u
#define TICKET_MAX 48u
#define FILE_NAME_MAX 255u
#define SYMLINK_TARGET_MAX 4095u
#define XATTR_VALUE_MAX 65536u
#define GROUPS_MAX 512u
/* Data up to this size rides inside the message. */
#define INLINE_DATA_MAX 4096u
#define LOCK_END_OF_FILE ((uint64_t)INT64_MAX)
#define CAPABILITY_XATTR "security.capability"

#define GRANT_LONG_MS 60000u
#define GRANT_SHORT_MS 1000u
/* How long notices follow a long grant: the grant, and time for the reply to arrive. */
#define SUBSCRIPTION_MS (GRANT_LONG_MS + 15000u)

/* A reply's status is 0, an errno, or one of these, which the client deals with itself. In each
 * case nothing was done. */
enum {
	STATUS_ERRNO_MAX = 511,
	/* A handle is genuine, but the server must be shown its object again, by lookups from the
	 * root. It is ESTALE to a client that has tried. */
	STATUS_LOST = 1001,
	/* The server does not know the open file: reclaim it. */
	STATUS_NOT_OPEN = 1002,
	/* Ask again shortly: clients are reclaiming their locks, or a stopped one has yet to learn
	 * that it shares the file. */
	STATUS_GRACE = 1003,
	/* A name was lost in a notice after the request's `last_notice`, and nobody waited for the
	 * client to drop it. The reply's `last_notice` is the last such notice. */
	STATUS_UNHEARD = 1004,
	/* The bytes that should come before this write have not: send it again after them. */
	STATUS_EARLY = 1005,
	/* In place of EAGAIN for a lock: another waiter is ahead, so asking often is no use. */
	STATUS_QUEUED = 1006,
	STATUS_MAX = STATUS_QUEUED,
};

/* In every reply, beside its status. Only the first is given without HINT_RECALLS. */
enum reply_sign {
	/* From OPEN, CREATE and writes: the file has so little room that writes should wait. */
	SIGN_NEAR_FULL = BIT(0),
	/* Another mount has yet to drop what this request changed: OP_BARRIER waits for that. */
	SIGN_RECALLING = BIT(1),
	/* From LOOKUP, with ENOENT: that holds for a long grant. */
	SIGN_MISSING_GRANTED = BIT(2),
	/* With ESTALE: the reply has `last_notice`, as for STATUS_UNHEARD. A new walk is good up to
	 * that. */
	SIGN_NUMBERED = BIT(3),
};

/* Bytes that belong to someone else. In a decoded message they lie in the message, and a name is
 * followed by a NUL. */
struct span {
	const char *at;
	uint32_t length;
};

static inline struct span span_of(const void *bytes, size_t length)
{
	return (struct span){bytes, (uint32_t)length};
}

static inline struct span span_of_text(const char *text)
{
	return span_of(text, strlen(text));
}

static inline bool span_equal(struct span a, struct span b)
{
	return a.length == b.length && (!a.length || !memcmp(a.at, b.at, a.length));
}

struct caller {
	uint32_t uid, gid;
	uint32_t group_count;
	const void *groups; /* little-endian 32-bit ids, perhaps unaligned: see caller_group() */
};

static inline uint32_t caller_group(const struct caller *caller, uint32_t index)
{
	struct reader reader =
		reader_of((const uint32_t *)caller->groups + index, sizeof(uint32_t));

	return read_u32(&reader);
}

/* Why a grant is short. */
enum grant_limit {
	LIMIT_NONE,
	LIMIT_LINKS,      /* the file has several names, or none */
	LIMIT_UNPLACED,   /* the request did not say where the file is, or it is no longer there */
	LIMIT_FILESYSTEM, /* others can change it unseen, as on a cluster file system */
	LIMIT_WATCHES,    /* the server is out of watches */
	LIMIT_NO_NOTICES, /* the server cannot watch at all, or was not asked to */
	LIMIT_COUNT
};

/* What the server has made sure of. A flag that is not set says nothing. */
enum attribute_flag {
	ATTRIBUTE_NO_ACL = BIT(0),
	ATTRIBUTE_NO_XATTRS = BIT(1), /* of any kind, but perhaps for "trusted." ones */
	ATTRIBUTE_STABLE =
		BIT(2), /* any later change of the bytes, by a mapping too, changes the ctime */
	/* From OPEN and CREATE: it does no harm if large writes are not cut at page boundaries. */
	ATTRIBUTE_BUFFERED = BIT(3),
};

struct attributes {
	uint64_t ino; /* stable, and unique within the export */
	uint64_t size, blocks, rdev;
	struct timespec atime, mtime, ctime;
	uint64_t birth_ns; /* since 1970, or 0 if unknown */
	uint32_t mode, nlink, uid, gid;
	uint32_t grant_ms; /* how long they, and a directory's listing, may be cached */
	uint8_t limit;     /* enum grant_limit */
	uint8_t flags;     /* enum attribute_flag */
};

/* What a name leads to. One object always has the same handle, and no other object ever has it,
 * unless the file system has nothing but a number to tell them apart by. */
struct entry {
	struct span handle;
	struct attributes attributes;
	uint32_t name_grant_ms;
};

struct space {
	uint64_t blocks, blocks_free, blocks_available, files, files_free;
	uint32_t block_size, name_max;
};

enum change_bit {
	CHANGE_MODE = BIT(0),
	CHANGE_UID = BIT(1),
	CHANGE_GID = BIT(2),
	CHANGE_SIZE = BIT(3),
	CHANGE_ATIME = BIT(4),
	CHANGE_MTIME = BIT(5),
	CHANGE_ATIME_NOW = BIT(6),
	CHANGE_MTIME_NOW = BIT(7),
	CHANGE_ALL = BIT(8) - 1,
};

/* With no bit set it means chown(-1, -1), which is how the kernel asks for set-id bits to be
 * cleared before a write: that is allowed to anyone who may write, and does nothing for anyone
 * else. */
struct change {
	uint32_t bits;
	uint32_t mode, uid, gid;
	uint64_t size;
	struct timespec atime, mtime;
};

enum lock_type {
	LOCK_TYPE_NONE,
	LOCK_TYPE_READ,
	LOCK_TYPE_WRITE
};

struct lock {
	uint64_t owner;
	uint64_t start, end; /* inclusive */
	uint32_t pid;        /* on the client; 0 in a reply about anyone else's lock */
	uint8_t type;        /* enum lock_type; LOCK_TYPE_NONE unlocks */
};

/* One name in the data of a READDIR reply. */
struct listed {
	uint64_t next_offset; /* the backing directory's own */
	uint64_t ino;
	uint8_t type; /* DT_* */
	struct span name;
	bool has_entry;
	struct entry entry;
};

/* One write in the data of a WRITE_BATCH. */
struct piece {
	uint64_t offset;
	struct span bytes; /* from 1 to INLINE_DATA_MAX */
};

#define PIECE_HEAD_SIZE 10u

/* One quota in the data of a QUOTA reply. A limit of 0 is none. */
struct quota {
	uint8_t is_group;
	uint32_t id;
	struct allowance {
		uint64_t used, soft, hard;
		uint64_t deadline; /* when the soft limit becomes hard, in seconds since 1970, or 0
		                    */
	} bytes, files;
};

enum notice_kind {
	/* In directory `ino`, `name` was made, removed or replaced. So the directory changed too.
	 */
	NOTICE_NAME,
	/* Of `name` in directory `ino`, or of `ino` itself if there is no name. */
	NOTICE_ATTRIBUTES,
	NOTICE_CONTENTS, /* and attributes */
	/* A lock on `ino` was released, and this session had been refused one there. */
	NOTICE_UNLOCKED,
	/* As NOTICE_CONTENTS, but it has been acted on only when the kernel has the new size. */
	NOTICE_RESIZED,
	/* As NOTICE_ATTRIBUTES, for the mode or owner. It is sent even if no grant was given. */
	NOTICE_RIGHTS,

	NOTICE_KIND_COUNT
};

/* One change in the data of a NOTICES reply. */
struct notice {
	uint8_t kind;
	uint64_t ino;
	struct span name;
};
