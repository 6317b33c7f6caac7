#include "proto/ops.h"

#define ON_NODE (HAS_CALLER | HAS_NODE)
#define ON_NAME (ON_NODE | HAS_NAME)
#define ON_RANGE (HAS_FILE | HAS_OFFSET | HAS_LENGTH)
#define NEW_ENTRY (HAS_ENTRY | HAS_PARENT)
#define ONCE (OP_KEPT | OP_MODIFIES)
#define REDO (OP_KEPT | OP_REDOABLE)

const struct op_info op_table[OP_COUNT] = {
	[OP_ATTACH] = {"attach", 0, HAS_FLAGS | HAS_ENTRY | HAS_DATA, 0},
	[OP_NOTICES] = {"notices", HAS_OFFSET, HAS_OFFSET | HAS_FLAGS | HAS_DATA, 0},
	[OP_LOOKUP] = {"lookup", ON_NAME, HAS_ENTRY, 0},
	[OP_GETATTR] = {"getattr", ON_NODE | HAS_PLACE | HAS_FILE, HAS_ATTRIBUTES, 0},
	[OP_SETATTR] = {"setattr", ON_NODE | HAS_PLACE | HAS_FILE | HAS_CHANGE, HAS_ATTRIBUTES,
                        ONCE},
	[OP_READLINK] = {"readlink", ON_NODE, HAS_DATA, 0},
	[OP_MKNOD] = {"mknod", ON_NAME | HAS_MODE, NEW_ENTRY, ONCE},
	[OP_MKDIR] = {"mkdir", ON_NAME | HAS_MODE, NEW_ENTRY, ONCE},
	[OP_SYMLINK] = {"symlink", ON_NAME | HAS_DATA, NEW_ENTRY, ONCE},
	[OP_LINK] = {"link", ON_NAME | HAS_NODE2, NEW_ENTRY, ONCE},
	[OP_UNLINK] = {"unlink", ON_NAME, HAS_PARENT, ONCE},
	[OP_RMDIR] = {"rmdir", ON_NAME, HAS_PARENT, ONCE},
	[OP_RENAME] = {"rename", ON_NAME | HAS_NODE2 | HAS_NAME2 | HAS_FLAGS, HAS_PARENT, ONCE},
	[OP_OPEN] = {"open", ON_NODE | HAS_PLACE | ON_RANGE | HAS_OFFSET2 | HAS_FLAGS,
                     HAS_OFFSET | HAS_TICKET | HAS_ATTRIBUTES | HAS_DATA, REDO},
	[OP_CREATE] = {"create", ON_NAME | HAS_FILE | HAS_OFFSET | HAS_FLAGS | HAS_MODE,
                       HAS_FLAGS | HAS_TICKET | NEW_ENTRY, ONCE},
	[OP_RECLAIM] = {"reclaim", ON_NODE | HAS_FILE | HAS_FLAGS | HAS_TICKET, 0, REDO},
	[OP_RELEASE] = {"release", HAS_FILE, 0, 0},
	[OP_READ] = {"read", ON_RANGE, HAS_DATA, 0},
	[OP_WRITE] = {"write", HAS_FILE | HAS_OFFSET | HAS_FLAGS | HAS_DATA,
                      HAS_OFFSET | HAS_LENGTH, ONCE | REDO},
	[OP_FSYNC] = {"fsync", ON_NODE | HAS_FILE | HAS_FLAGS, 0, REDO},
	[OP_FALLOCATE] = {"fallocate", ON_RANGE | HAS_FLAGS, 0, ONCE},
	[OP_LSEEK] = {"lseek", HAS_FILE | HAS_OFFSET | HAS_FLAGS, HAS_OFFSET, 0},
	[OP_COPY] = {"copy", ON_RANGE | HAS_FILE2 | HAS_OFFSET2, HAS_LENGTH, ONCE | REDO},
	[OP_READDIR] = {"readdir", ON_NODE | HAS_OFFSET | HAS_LENGTH | HAS_FLAGS,
                        HAS_FLAGS | HAS_ATTRIBUTES | HAS_DATA, 0},
	[OP_STATFS] = {"statfs", HAS_NODE, HAS_SPACE, 0},
	[OP_GETXATTR] = {"getxattr", ON_NODE | HAS_XATTR | HAS_LENGTH, HAS_LENGTH | HAS_DATA, 0},
	[OP_LISTXATTR] = {"listxattr", ON_NODE | HAS_LENGTH, HAS_LENGTH | HAS_DATA, 0},
	[OP_SETXATTR] = {"setxattr", ON_NODE | HAS_XATTR | HAS_FLAGS | HAS_DATA, 0, ONCE},
	[OP_REMOVEXATTR] = {"removexattr", ON_NODE | HAS_XATTR, 0, ONCE},
	[OP_LOCK] = {"lock", HAS_FILE | HAS_FLAGS | HAS_LOCK, 0, REDO},
	[OP_TEST_LOCK] = {"test_lock", HAS_FILE | HAS_LOCK, HAS_LOCK, 0},
	[OP_WRITE_BATCH] = {"write_batch", HAS_FILE | HAS_OFFSET | HAS_FLAGS | HAS_DATA, HAS_LENGTH,
                            ONCE | REDO},
	[OP_READ_FILE] = {"read_file", ON_NODE | HAS_OFFSET | HAS_LENGTH | HAS_FLAGS | HAS_PATH,
                          HAS_OFFSET | HAS_LENGTH | HAS_DATA, 0},
};
