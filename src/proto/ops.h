/* The file operations: one row each, saying what the request and the reply carry. */
#pragma once

#include "proto/types.h"

/* The numbers are part of the protocol. `file` is an id that the client chose: never 0, and never
 * used twice in a session. */
enum op {
	/* The root of what was mounted. Reply flags: ATTACH_*. Data: the server's RDMA and
	 * explicitly configured URLs, numeric, each followed by a newline. */
	OP_ATTACH,
	/* As OP_RECALLS, for a mount of release 0.2.0, for which no change waits. */
	OP_NOTICES,
	OP_LOOKUP, /* ESTALE in a directory that was removed */
	/* For GETATTR, SETATTR and OPEN, (node2, name) is the place where the client last saw the
	 * node, or empty: a file gets a long grant only while it is there. `file` may be 0, and is
	 * set only when the program used a descriptor. A GETATTR with `file` asks that the file
	 * itself be watched, if its place does not allow a long grant. */
	OP_GETATTR,
	OP_SETATTR,
	OP_READLINK,
	OP_MKNOD,
	OP_MKDIR,
	OP_SYMLINK, /* data: the target */
	OP_LINK,    /* node2 gets `name` in `node` */
	OP_UNLINK,
	OP_RMDIR,
	OP_RENAME, /* (node, name) to (node2, name2); flags as for renameat2 */
	/* Flags: OPEN_*.
	 * The reply gives the contents' `version`: equal versions mean equal bytes, but for a local
	 * mapping's stores, and 0 means that the server cannot tell. With OPEN_CONTENTS, the data
	 * is the whole file, if it is small and its version is not `cached_version`; otherwise, and
	 * in a repeated reply, it is empty. */
	OP_OPEN,
	/* Flags: OPEN_*. Reply flags: CREATED. ESTALE if the name leads to other than a regular
	 * file, unless OPEN_EXCLUSIVE makes that EEXIST. */
	OP_CREATE,
	/* Opens `file` again with the access that the ticket proves, checking no permission
	 * unless the file system cannot tell the node from a successor; the caller gives the groups
	 * for that. Harmless if it is open. With RECLAIM_LOCKED it is ENOLCK if the file's locks
	 * are past reclaiming. */
	OP_RECLAIM,
	OP_RELEASE, /* harmless if the file is not open */
	OP_READ,    /* short only at the end of the file */
	/* Flags: WRITE_*. The reply says where it wrote and how much: less only before an error. */
	OP_WRITE,
	OP_FSYNC,     /* flags: FSYNC_DATA_ONLY; with `file` 0, the node is a directory */
	OP_FALLOCATE, /* flags as for fallocate */
	OP_LSEEK,     /* flags: SEEK_DATA or SEEK_HOLE */
	OP_COPY,      /* (file, offset) to (file2, offset2); it may copy less */
	/* From `offset` on, with "." and "..". Flags: READDIR_PLUS. Reply flags: READDIR_END. Data:
	 * `struct listed`s. The attributes are the directory's. */
	OP_READDIR,
	OP_STATFS,
	/* With `length` 0, these two reply with the `length` that is needed. */
	OP_GETXATTR,
	OP_LISTXATTR,
	OP_SETXATTR, /* flags as for setxattr */
	OP_REMOVEXATTR,
	/* Never waits: a conflict is EAGAIN. Flags: LOCK_*. An owner's locks on a node are one set,
	 * whichever file took them, and last until they are unlocked or the session ends. */
	OP_LOCK,
	OP_TEST_LOCK, /* replies with a conflicting lock, or LOCK_TYPE_NONE */
	/* Data: `struct piece`s, which are written in turn until one fails. The reply gives the sum
	 * of the bytes that were. Flags: WRITE_IN_ORDER, for `offset`. */
	OP_WRITE_BATCH,
	/* Reads the regular file at `path` below the node, if both the caller's own ids and those
	 * that the server acts with allow it. EXDEV for ".." or a leading slash, and ELOOP for a
	 * symbolic link. Flags: READ_FILE_*. The reply's `ino` and `stamp` tell which file it was.
	 */
	OP_READ_FILE,
	OP_TMPFILE, /* as CREATE, but the file has no name until a LINK gives it one */
	/* Keeps a removed file in being until `file` is released. It allows nothing else. */
	OP_HOLD,
	OP_GETFLAGS, /* as FS_IOC_GETFLAGS; the reply has the `project` too */
	/* Sets the flags that are in `mask`. EOPNOTSUPP unless `project` is the node's, or
	 * ANY_PROJECT. */
	OP_SETFLAGS,
	/* Where a directory is now: the entry of its parent, and as data its path below node2,
	 * which is empty if that is too long. ESTALE unless it is below node2. */
	OP_LOCATE,
	OP_ACCESS, /* flags as for access */
	OP_QUOTA,  /* data: a `struct quota` for the caller, and for its groups that have limits */
	/* What the session's key may mount, from index `offset` on. The reply gives the next index,
	 * or 0. Data: for each, its RIGHTS_* in a byte, and its name. */
	OP_EXPORTS,
	/* A long poll for notices. `last_notice` is the number of the last that the client has, 0
	 * at first, and `dropped` that of the last which its kernel has acted on. If they are
	 * equal, the reply waits for later notices. It gives the number of its own last. */
	OP_RECALLS,
	/* Replies once the other mounts have dropped all that this session has changed, or after
	 * 100 ms. */
	OP_BARRIER,
	/* Data: a run of chunks, each of MERGE_CHUNK_SIZE bytes but the last, and each followed by
	 * a mask with a bit for every byte, lowest first. Writes those whose bit is set. The
	 * reply's `length` counts them all. */
	OP_MERGE,
	OP_COUNT
};

#define MERGE_CHUNK_SIZE (32 * KIB)
#define MERGE_CHUNK_STRIDE (MERGE_CHUNK_SIZE + MERGE_CHUNK_SIZE / 8)

enum {
	ATTACH_USES_GROUPS = BIT(0), /* otherwise the caller's groups need not be sent */

	NOTICES_MISSED = BIT(0), /* in a reply: anything may have changed */

	/* In the replies to ATTACH and NOTICES. */
	RIGHTS_READ_ONLY = BIT(1),
	RIGHTS_ALL_SQUASH = BIT(2),
	RIGHTS_ALL = RIGHTS_READ_ONLY | RIGHTS_ALL_SQUASH,

	OPEN_READ = BIT(0),
	OPEN_WRITE = BIT(1),
	OPEN_EXECUTE = BIT(2), /* reading, on the strength of execute permission */
	OPEN_TRUNCATE = BIT(3),
	OPEN_EXCLUSIVE = BIT(4),

	OPEN_CONTENTS = BIT(6),
	OPEN_APPEND = BIT(7), /* matters to an append-only file alone */
	CREATED = BIT(0),
	RECLAIM_LOCKED = BIT(0),
	RECLAIM_SEARCH = BIT(1), /* no name that the client knows leads to it, so look for it */

	WRITE_APPEND = BIT(0),
	WRITE_SYNC_DATA = BIT(1),
	WRITE_SYNC_ALL = BIT(2),
	/* Not before the file has grown to `offset` less a gap, which is the flags' upper bits. */
	WRITE_IN_ORDER = BIT(3),
	WRITE_GAP_SHIFT = 8,
	FSYNC_DATA_ONLY = BIT(0),

	READDIR_PLUS = BIT(0),
	READDIR_END = BIT(0),

	/* For OPEN, CREATE, TMPFILE, RECLAIM and READDIR. It is heeded for the owner and for root.
	 */
	NO_ATIME = BIT(8),

	READ_FILE_PRIVILEGED = BIT(0), /* the caller's kernel would not check its own ids */

	LOCK_FLOCK = BIT(0),
	LOCK_RECLAIM = BIT(1), /* allowed during the grace period; ENOLCK if past reclaiming */
	LOCK_WAITING = BIT(2), /* on a conflict, send NOTICE_UNLOCKED when its turn may have come */
};

/* A target of this and a key's fingerprint stands for any export that the key may mount. */
#define TARGET_BY_KEY '?'

#define ANY_PROJECT UINT64_MAX

/* In every request's header. */
enum hint {
	/* The client hears notices, and would like long grants. For a read or a write: its kernel
	 * keeps the pages. */
	HINT_WATCH = BIT(0),
	/* For SETATTR and OPEN: ESTALE if the node is not at its place, or if OPEN finds it shorter
	 * than `cached_size` and would not truncate it. */
	HINT_CHECK_PLACE = BIT(1),
	/* For a request without data, which then ends with `last_notice`: see STATUS_UNHEARD. */
	HINT_CHECK_PATH = BIT(2),
	/* With HINT_WATCH: the client would like long grants for files with several names too, and
	 * may open a file again without asking, once it has opened it for reading. */
	HINT_LOOSE = BIT(3),
	/* For a GETATTR with `file`: ATTRIBUTE_STABLE is worth some trouble. */
	HINT_STABLE = BIT(4),
	/* The writer is root. If root opened the file too, unsquashed, its set-id bits stay. */
	HINT_KEEP_SET_ID = BIT(5),
	/* The caller's kernel overrides modes for it. So does the server, where the caller owns all
	 * that the request concerns, and so could change their modes. */
	HINT_OWNER = BIT(6),
	/* The client knows every enum reply_sign, and sends OP_BARRIER when one says so. */
	HINT_RECALLS = BIT(7),
	/* For a LOOKUP: the call that follows will get no other try, so keep the object for longer.
	 */
	HINT_LAST_TRY = BIT(8),
};

/* Fields are encoded in the order of their bits. */
enum field {
	HAS_CALLER = BIT(0),
	HAS_NODE = BIT(1),
	HAS_NAME = BIT(2), /* one component; never "." or ".." */
	HAS_NODE2 = BIT(3),
	HAS_NAME2 = BIT(4),
	HAS_PLACE = BIT(5), /* node2 and name, or neither */
	HAS_XATTR = BIT(6), /* name, as an attribute's */
	HAS_FILE = BIT(7),
	HAS_FILE2 = BIT(8),
	HAS_OFFSET = BIT(9),
	HAS_OFFSET2 = BIT(10),
	HAS_LENGTH = BIT(11),
	HAS_FLAGS = BIT(12),
	HAS_MODE = BIT(13), /* mode, umask and rdev */
	HAS_CHANGE = BIT(14),
	HAS_LOCK = BIT(15),
	HAS_TICKET = BIT(16),
	HAS_ENTRY = BIT(17),
	HAS_ATTRIBUTES = BIT(18), /* entry.attributes alone */
	HAS_PARENT = BIT(19),     /* the attributes of `node` afterwards; mode 0 if unknown */
	HAS_SPACE = BIT(20),
	/* The rest of the message, or the request's bulk buffer if it has one. A request whose
	 * reply has data gives the most that it will take in `length`, if it has that field. */
	HAS_DATA = BIT(21),
	HAS_PATH = BIT(22), /* never beside data */
};

enum op_trait {
	OP_KEPT = BIT(0),     /* must not run twice, nor late */
	OP_REDOABLE = BIT(1), /* but may run again when its outcome is unknown */
	OP_MODIFIES = BIT(2), /* always refused on a read-only export */
	OP_STANDING = BIT(3), /* a long poll */
	OP_READS = BIT(4),    /* its data is a file's */
	OP_WRITES = BIT(5),
};

struct op_info {
	const char *name;
	uint32_t request_fields, reply_fields;
	unsigned traits;
};

extern const struct op_info op_table[OP_COUNT];
