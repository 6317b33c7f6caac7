/* What the handlers have in common. Each returns 0 or what the handler should return.
 *
 * Finding and watching may switch a worker to the server's credentials, so they come before
 * act_as_caller(). A grant is only as good as the watch that was in place before the look. */
#pragma once

#include "server/ops/op.h"

int find_object(struct server_op *op, struct span handle, struct object *object);
int find_directory(struct server_op *op, struct span handle, struct object *directory);
/* Finds op->node, at the request's place if it is still there. Sets *limit to what the place
 * allows a file's grant. With `must_be_there`, anywhere else is -ESTALE. */
int find_placed_node(struct server_op *op, bool must_be_there, enum grant_limit *limit);
/* Subscribes to a directory or an open file, if the client wants that, and sets *limit to what this
 * allows. */
int watch_object(struct server_op *op, const struct object *object, enum grant_limit *limit);

/* The same for a directory in which names are about to be looked up. */
int watch_names(struct server_op *op, const struct object *directory, enum grant_limit *limit);
/* Makes the session a holder of these CACHED_* parts, if it wants grants. Returns false if the
 * attributes may not be cached. */
bool grant_parts(struct server_op *op, const struct object *object, unsigned parts);
/* After a lookup in op->node has found nothing. */
void grant_missing_name(struct server_op *op, enum grant_limit limit);

/* After squashing. */
bool caller_is_root(const struct server_op *op);
bool caller_owns(const struct server_op *op, const struct object *object);
/* On a worker. Call it again after finding another object whose mode matters. */
int act_as_caller(struct server_op *op);
/* The same, but a loop may go on too, if the mode alone gives the caller what these bits give the
 * owner. */
int act_as_caller_on(struct server_op *op, struct object *object, mode_t owner_bits);
/* After that. Returns a descriptor. */
int reopen_as_caller(const struct server_op *op, struct object *object, int flags);
/* On a worker: for changing the data of a file that is open. */
int act_as_writer(const struct server_op *op, const struct open_file *file);
/* Heeds NO_ATIME for a descriptor that `uid`, after squashing, has opened. -1 is allowed. */
void spare_access_time(const struct server_op *op, uint32_t uid, int fd);
/* -ETXTBSY if another client runs the file. A client's own kernel guards what it runs. */
int check_not_running(const struct server_op *op, const struct object *file);
/* The mode to create with: the server's umask is 0, and a default ACL overrides the caller's. */
mode_t creation_mode(const struct server_op *op, const struct object *directory);

/* Fresh attributes, and object->stat. `place` is what a file's place allows its grant. */
int describe(struct server_op *op, struct object *object, enum grant_limit place,
             struct attributes *attributes);
/* The entry for a name that leads to `child`. `handle` holds its handle. */
int describe_entry(struct server_op *op, const struct object *directory, const char *name,
                   struct object *child, enum grant_limit place, struct entry *entry,
                   uint8_t handle[HANDLE_MAX]);
/* For a step that fails once the change is made: its own errno would say that nothing was done. */
static inline int after_change(int error)
{
	return error ? -EIO : 0;
}

/* reply.parent, from op->node. The change is made, so this cannot fail. */
void describe_parent(struct server_op *op);

static inline bool object_has_one_name(const struct object *object)
{
	return S_ISDIR(object->handle.type) || object->stat.stx_nlink <= 1;
}

/* These tell the other sessions, and come after the change. */
/* `was` is what the name led to, or NULL. It need not have its descriptor still. */
void notify_name(struct server_op *op, const struct object *directory, struct span name,
                 const struct object *was);
void notify_change(struct server_op *op, struct inode_id id, enum notice_kind kind);
/* For a change of its mode or owner. A mount can give its kernel those of a regular file later. */
enum notice_kind notice_of_rights(const struct object *object);

/* On a worker, before saying that there is no room: files that the server holds for no client may
 * have been removed. */
void let_go_of_removed_files(struct server_op *op);
