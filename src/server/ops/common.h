/* The steps that handlers are made of. Each returns 0 or what the handler should return.
 *
 * Finding and watching may switch a worker to the server's identity, so they come before
 * act_as_caller(). A grant is only as good as the watch that was in place before the look. */
#pragma once

#include "server/ops/op.h"

int find_object(struct call *call, struct span handle, struct object *object);
int find_directory(struct call *call, struct span handle, struct object *directory);
/* Finds call->node, at the request's place if it is still there. Sets *limit to what the place
 * allows a file's grant. With `must_be_there`, anywhere else is -ESTALE. */
int find_placed_node(struct call *call, bool must_be_there, enum grant_limit *limit);
/* Subscribes to a directory, if the client wants that, and sets *limit to what this allows. */
int watch_directory(struct call *call, const struct object *directory, enum grant_limit *limit);

/* After squashing. */
bool caller_is_root(const struct call *call);
/* On a worker. */
int act_as_caller(struct call *call);
/* The same, but a loop may go on too, if it is plain that the caller has these owner's bits. */
int act_as_caller_on(struct call *call, struct object *object, mode_t owner_bits);
/* On a worker: for changing the data of a file that is open. */
int act_as_writer(const struct open_file *file);
/* The mode to create with: the server's umask is 0, and a default ACL overrides the caller's. */
mode_t creation_mode(const struct call *call, const struct object *directory);

/* Fresh attributes, and object->stat. `place` is what a file's place allows its grant. */
int describe(struct call *call, struct object *object, enum grant_limit place,
             struct attributes *attributes);
/* The entry for a name that leads to `child`. `handle` holds its handle. */
int describe_entry(struct call *call, const struct object *directory, const char *name,
                   struct object *child, enum grant_limit place, struct entry *entry,
                   uint8_t handle[HANDLE_MAX]);
/* For a step that fails once the change is made: its own errno would say that nothing was done. */
static inline int after_change(int error)
{
	return error ? -EIO : 0;
}

/* reply.parent, from call->node. The change is made, so this cannot fail. */
void describe_parent(struct call *call);

/* These tell the other tenants, and come after the change. */
void announce_name(struct call *call, const struct object *directory, struct span name,
                   bool moves_paths);
void announce(struct call *call, struct inode_id id, enum notice_kind kind);
