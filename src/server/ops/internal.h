/* The handlers, by file. src/proto/ops.h says what each operation means. */
#pragma once

#include "server/ops/op.h"

/* session.c */
int serve_attach(struct server_op *op);
int serve_notices(struct server_op *op);
int serve_exports(struct server_op *op);

/* barrier.c */
int serve_barrier(struct server_op *op);

/* names.c */
int serve_lookup(struct server_op *op);
int serve_mknod(struct server_op *op);
int serve_mkdir(struct server_op *op);
int serve_symlink(struct server_op *op);
int serve_link(struct server_op *op);
int serve_unlink(struct server_op *op);
int serve_rmdir(struct server_op *op);
int serve_rename(struct server_op *op);

/* readdir.c */
int serve_readdir(struct server_op *op);

/* attributes.c */
int serve_getattr(struct server_op *op);
int serve_setattr(struct server_op *op);
int serve_readlink(struct server_op *op);
int serve_statfs(struct server_op *op);
int serve_access(struct server_op *op);
int serve_quota(struct server_op *op);
/* Does to op->node's set-id bits and capabilities what a write would, if the caller may write. */
int drop_privileges_of_file(struct server_op *op);

/* flags.c */
int serve_getflags(struct server_op *op);
int serve_setflags(struct server_op *op);

/* locate.c */
int serve_locate(struct server_op *op);

/* xattr.c */
int serve_getxattr(struct server_op *op);
int serve_listxattr(struct server_op *op);
int serve_setxattr(struct server_op *op);
int serve_removexattr(struct server_op *op);

/* open.c */
int serve_open(struct server_op *op);
int serve_create(struct server_op *op);
int serve_hold(struct server_op *op);
int serve_reclaim(struct server_op *op);
int serve_release(struct server_op *op);

/* data.c */
int serve_read(struct server_op *op);
int serve_write(struct server_op *op);
int serve_write_batch(struct server_op *op);
int serve_merge(struct server_op *op);
int serve_fsync(struct server_op *op);
int serve_fallocate(struct server_op *op);
int serve_lseek(struct server_op *op);
int serve_copy(struct server_op *op);

/* read_file.c */
int serve_read_file(struct server_op *op);

/* lock.c */
int serve_lock(struct server_op *op);
int serve_test_lock(struct server_op *op);
