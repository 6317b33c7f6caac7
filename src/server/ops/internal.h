/* The handlers, by file. src/proto/ops.h says what each operation means. */
#pragma once

#include "server/ops/op.h"

/* op_session.c */
int serve_attach(struct call *call);
int serve_notices(struct call *call);

/* op_names.c */
int serve_lookup(struct call *call);
int serve_mknod(struct call *call);
int serve_mkdir(struct call *call);
int serve_symlink(struct call *call);
int serve_link(struct call *call);
int serve_unlink(struct call *call);
int serve_rmdir(struct call *call);
int serve_rename(struct call *call);

/* op_readdir.c */
int serve_readdir(struct call *call);

/* op_attributes.c */
int serve_getattr(struct call *call);
int serve_setattr(struct call *call);
int serve_readlink(struct call *call);
int serve_statfs(struct call *call);

/* op_xattr.c */
int serve_getxattr(struct call *call);
int serve_listxattr(struct call *call);
int serve_setxattr(struct call *call);
int serve_removexattr(struct call *call);

/* op_open.c */
int serve_open(struct call *call);
int serve_create(struct call *call);
int serve_reclaim(struct call *call);
int serve_release(struct call *call);

/* op_data.c */
int serve_read(struct call *call);
int serve_write(struct call *call);
int serve_fsync(struct call *call);
int serve_fallocate(struct call *call);
int serve_lseek(struct call *call);
int serve_copy(struct call *call);

/* op_lock.c */
int serve_lock(struct call *call);
int serve_test_lock(struct call *call);
