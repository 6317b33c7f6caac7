/* Requests that find, make and remove names. */
#include "client/ops/names.h"
#include "client/ops/attributes.h"
#include "client/ops/locate.h"
#include "fuse/ops/internal.h"

static void reply_entry(struct kernel_request *request, struct call *call)
{
	struct fuse_entry_param entry;

	entry_to_kernel(&entry, call_found(call), &call->reply.entry);
	call->is_delivered = !fuse_reply_entry(request->req, &entry);
	request_end(request);
}

static void reply_lookup(struct kernel_request *request, struct call *call)
{
	uint32_t grant_ms = call->reply.entry.name_grant_ms;

	if (!call->error) {
		reply_entry(request, call);
	} else if (call->error == -ENOENT && grant_ms) {
		struct fuse_entry_param missing = {.entry_timeout = grant_seconds(grant_ms)};

		fuse_reply_entry(request->req, &missing);
		request_end(request);
	} else {
		request_reply_status(request, call->error);
	}
}

/* The dots are for file handles. */
static void on_lookup(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	struct requester from =
		*request_begin(req, reply_lookup, HANDLE_AS_CALLER | HANDLE_SEES_ERRORS);
	struct mount *mount = current_reader->mount;

	if (!strcmp(name, ".")) {
		client_find_number(&from, parent);
	} else if (!strcmp(name, "..")) {
		client_find_parent(&from, current_node());
	} else {
		/* The walk of follower.c is for whoever works down there, and only finds names that
		 * the server gave. So it acts as the directory's owner. */
		if (from.tid && from.tid == (uint32_t)mount->follower) {
			struct attributes directory =
				cache_attributes(mount->client, current_node());

			from.caller = (struct caller){.uid = directory.uid, .gid = directory.gid};
		}
		client_lookup(&from, current_node(), name);
	}
}

static void on_forget_multi(fuse_req_t req, size_t count, struct fuse_forget_data *forgets)
{
	struct mount *mount = fuse_req_userdata(req);

	for (size_t i = 0; i < count; i++)
		node_forget(mount->client, forgets[i].ino, forgets[i].nlookup);
	fuse_reply_none(req);
}

static void on_forget(fuse_req_t req, fuse_ino_t id, uint64_t lookups)
{
	on_forget_multi(req, 1, &(struct fuse_forget_data){id, lookups});
}

static void on_mknod(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode, dev_t rdev)
{
	client_mknod(request_begin(req, reply_entry, HANDLE_AS_CALLER), current_node(), name, mode,
	             fuse_req_ctx(req)->umask, rdev);
}

static void on_mkdir(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode)
{
	client_mkdir(request_begin(req, reply_entry, HANDLE_AS_CALLER), current_node(), name, mode,
	             fuse_req_ctx(req)->umask);
}

static void on_symlink(fuse_req_t req, const char *target, fuse_ino_t parent, const char *name)
{
	client_symlink(request_begin(req, reply_entry, HANDLE_AS_CALLER), current_node(), name,
	               target);
}

static void on_link(fuse_req_t req, fuse_ino_t id, fuse_ino_t parent, const char *name)
{
	struct client *client = current_reader->mount->client;
	struct node *node = node_find(client, id);

	if (node)
		client_link(request_begin(req, reply_entry, HANDLE_AS_CALLER), node, current_node(),
		            name);
	else
		fuse_reply_err(req, ESTALE);
	node_put(client, node);
}

static void on_unlink(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	client_unlink(request_begin(req, reply_done, HANDLE_AS_CALLER), current_node(), name);
}

static void on_rmdir(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	client_rmdir(request_begin(req, reply_done, HANDLE_AS_CALLER), current_node(), name);
}

static void on_rename(fuse_req_t req, fuse_ino_t parent, const char *name, fuse_ino_t new_parent,
                      const char *new_name, unsigned flags)
{
	struct client *client = current_reader->mount->client;
	struct node *to = node_find(client, new_parent);

	if (to)
		client_rename(request_begin(req, reply_done, HANDLE_AS_CALLER), current_node(),
		              name, to, new_name, flags);
	else
		fuse_reply_err(req, ESTALE);
	node_put(client, to);
}

static void reply_link_target(struct kernel_request *request, struct call *call)
{
	fuse_reply_buf(request->req, call->reply.data.at, call->reply.data.length);
	request_end(request);
}

static void on_readlink(fuse_req_t req, fuse_ino_t id)
{
	client_readlink(request_begin(req, reply_link_target, 0), current_node());
}

void name_ops_add(struct fuse_lowlevel_ops *ops)
{
	ops->lookup = on_lookup;
	ops->forget = on_forget;
	ops->forget_multi = on_forget_multi;
	ops->mknod = on_mknod;
	ops->mkdir = on_mkdir;
	ops->symlink = on_symlink;
	ops->link = on_link;
	ops->unlink = on_unlink;
	ops->rmdir = on_rmdir;
	ops->rename = on_rename;
	ops->readlink = on_readlink;
}
