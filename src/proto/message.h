/* Requests and replies, encoded and decoded. Only the fields in the operation's row count. Decoding
 * checks everything that needs no file system to check, and points into the message. */
#pragma once

#include "proto/ops.h"

/* Enough for any request without its data or its path. */
#define REQUEST_HEAD_MAX 3072u

struct file_request {
	enum op op;
	uint16_t hints;
	struct caller caller;
	struct span node, name, node2, name2;
	uint64_t file, file2;
	/* Some operations use these three fields under other names. */
	union {
		uint64_t offset, last_notice, mask;
	};
	union {
		uint64_t offset2, cached_version, dropped;
	};
	union {
		uint64_t length, cached_size, project;
	};
	uint32_t flags;
	uint32_t mode, umask; /* apart, since a default ACL overrides the umask */
	uint64_t rdev;
	struct change change;
	struct lock lock;
	struct span ticket;
	struct span path; /* followed by a NUL */
	struct span data;
};

struct file_reply {
	uint16_t status; /* unless it is 0, the operation's fields are not sent */
	uint16_t signs;  /* enum reply_sign */
	union {
		uint64_t offset, last_notice, version, ino;
	};
	union {
		uint64_t length, stamp, project;
	};
	uint32_t flags;
	struct lock lock;
	struct span ticket;
	struct entry entry;
	struct attributes parent;
	struct space space;
	struct span data;
};

/* The operation's traits, given the request's flags: an append is not redoable, for one. */
unsigned request_traits(const struct file_request *request);

/* These write all but the data, which the sender appends or sends as bulk. */
void request_encode(struct writer *writer, const struct file_request *request);
void reply_encode(struct writer *writer, enum op op, const struct file_reply *reply);

/* Returns -ENOSYS for an unknown operation, -ENAMETOOLONG, -ERANGE or -EINVAL for a bad name or
 * value, and -EPROTO for anything else. */
int request_decode(struct file_request *request, const void *message, size_t length);
/* Returns -EPROTO if it is malformed. */
int reply_decode(struct file_reply *reply, enum op op, const void *message, size_t length);

/* The items in a reply's data. Writing one that does not fit writes nothing, and returns false.
 * Reading returns false at the end, and on a malformed item, which also sets reader->failed. */
bool listed_write(struct writer *writer, const struct listed *listed);
bool listed_read(struct reader *reader, struct listed *listed);
bool notice_write(struct writer *writer, const struct notice *notice);
bool notice_read(struct reader *reader, struct notice *notice);
bool quota_write(struct writer *writer, const struct quota *quota);
bool quota_read(struct reader *reader, struct quota *quota);
/* The same for those in a request's. */
bool piece_write(struct writer *writer, const struct piece *piece);
bool piece_read(struct reader *reader, struct piece *piece);
