/* Requests that find, make and remove names. */
#include "client/ops/names.h"
#include "fuse/request.h"

static void reply_entry(struct job *job, struct call *call)
{
	struct mount *mount = job->station->mount;
	struct fuse_entry_param entry;

	entry_to_kernel(mount, &entry, call->found, &call->reply.entry);
	if (fuse_reply_entry(job->request, &entry))
		client_forget(mount->client, call->found, 1);
	job_end(job);
}

static void reply_lookup(struct job *job, struct call *call)
{
	struct mount *mount = job->station->mount;

	retries_note_lookup(&mount->retries, job->tid, call->node, call->name, call->found);
	if (!call->error) {
		reply_entry(job, call);
	} else if (call->error == -ENOENT && mount->cache == CACHE_STATIC) {
		struct fuse_entry_param missing = {.entry_timeout = grant_seconds(GRANT_FOR_EVER)};

		fuse_reply_entry(job->request, &missing);
		job_end(job);
	} else {
		job_reply_status(job, call->error);
	}
}

static void on_lookup(fuse_req_t request, fuse_ino_t parent, const char *name)
{
	struct job *job = job_new(request, reply_lookup, JOB_AS_CALLER | JOB_SEES_ERRORS);

	client_lookup(job_call(job), request_node(request, parent), name);
}

static void on_forget_multi(fuse_req_t request, size_t count, struct fuse_forget_data *forgets)
{
	struct mount *mount = fuse_req_userdata(request);

	for (size_t i = 0; i < count; i++)
		client_forget(mount->client, node_from_id(mount, forgets[i].ino),
		              forgets[i].nlookup);
	fuse_reply_none(request);
}

static void on_forget(fuse_req_t request, fuse_ino_t id, uint64_t lookups)
{
	on_forget_multi(request, 1, &(struct fuse_forget_data){id, lookups});
}

static void on_mknod(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode,
                     dev_t rdev)
{
	client_mknod(job_begin(request, reply_entry, JOB_AS_CALLER), request_node(request, parent),
	             name, mode, fuse_req_ctx(request)->umask, rdev);
}

static void on_mkdir(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode)
{
	client_mkdir(job_begin(request, reply_entry, JOB_AS_CALLER), request_node(request, parent),
	             name, mode, fuse_req_ctx(request)->umask);
}

static void on_symlink(fuse_req_t request, const char *target, fuse_ino_t parent, const char *name)
{
	client_symlink(job_begin(request, reply_entry, JOB_AS_CALLER),
	               request_node(request, parent), name, target);
}

static void on_link(fuse_req_t request, fuse_ino_t id, fuse_ino_t parent, const char *name)
{
	client_link(job_begin(request, reply_entry, JOB_AS_CALLER), request_node(request, id),
	            request_node(request, parent), name);
}

static void on_unlink(fuse_req_t request, fuse_ino_t parent, const char *name)
{
	client_unlink(job_begin(request, reply_done, JOB_AS_CALLER), request_node(request, parent),
	              name);
}

static void on_rmdir(fuse_req_t request, fuse_ino_t parent, const char *name)
{
	client_rmdir(job_begin(request, reply_done, JOB_AS_CALLER), request_node(request, parent),
	             name);
}

static void on_rename(fuse_req_t request, fuse_ino_t parent, const char *name,
                      fuse_ino_t new_parent, const char *new_name, unsigned flags)
{
	client_rename(job_begin(request, reply_done, JOB_AS_CALLER), request_node(request, parent),
	              name, request_node(request, new_parent), new_name, flags);
}

static void reply_link_target(struct job *job, struct call *call)
{
	fuse_reply_buf(job->request, call->reply.data.at, call->reply.data.length);
	job_end(job);
}

static void on_readlink(fuse_req_t request, fuse_ino_t id)
{
	client_readlink(job_begin(request, reply_link_target, 0), request_node(request, id));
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
