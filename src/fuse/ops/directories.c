/* Requests on open directories. */
#include <dirent.h>
#include <stdlib.h>

#include "client/ops/directory.h"
#include "client/ops/io.h"
#include "fuse/reader.h"
#include "fuse/request.h"

static struct directory *directory_of(const struct fuse_file_info *info)
{
	return (struct directory *)(uintptr_t)info->fh;
}

static void on_opendir(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
	struct station *station = station_current();
	struct directory_use use;
	struct directory *directory = directory_new(station->lane, request_node(request, id), &use);

	info->fh = (uintptr_t)directory;
	info->cache_readdir = use.may_cache;
	info->keep_cache = use.is_current;
	if (fuse_reply_open(request, info))
		directory_free(station->mount->client, directory);
	loop_expect_work(station->loop);
}

static void on_releasedir(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
	directory_free(station_current()->mount->client, directory_of(info));
	fuse_reply_err(request, 0);
}

/* Returns the room that the name takes, which is more than `room` if it was not added. */
static size_t add_name(struct job *job, char *at, size_t room, struct listed *listed)
{
	struct fuse_entry_param entry = {
		.attr = {.st_ino = listed->ino, .st_mode = DTTOIF(listed->type)}};
	off_t next = (off_t)listed->next_offset;

	if (!(job->options & READDIR_PLUS))
		return fuse_add_direntry(job->request, at, room, listed->name.at, &entry.attr,
		                         next);

	size_t needed =
		fuse_add_direntry_plus(job->request, NULL, 0, listed->name.at, &entry, next);

	if (needed > room)
		return needed;

	struct node *node = directory_look_up(job->station->lane, directory_of(&job->info), listed);

	if (node)
		entry_to_kernel(job->station->mount, &entry, node, &listed->entry);
	return fuse_add_direntry_plus(job->request, at, room, listed->name.at, &entry, next);
}

static void reply_names(struct job *job, struct call *call)
{
	struct directory *directory = directory_of(&job->info);
	char *buffer = xmalloc(job->size);
	struct listed listed;
	size_t used = 0;

	while (directory_peek(directory, &listed)) {
		size_t size = add_name(job, buffer + used, job->size - used, &listed);

		if (size > job->size - used)
			break;
		used += size;
		directory_advance(directory, &listed);
	}
	fuse_reply_buf(job->request, buffer, used);
	free(buffer);
	job_end(job);
}

static void list(fuse_req_t request, size_t size, off_t offset, struct fuse_file_info *info,
                 bool plus)
{
	struct job *job = job_new(request, reply_names, JOB_AS_CALLER);

	job->info = *info;
	job->size = size;
	job->options = plus ? READDIR_PLUS : 0;
	client_fetch_names(job_call(job), directory_of(info), (uint64_t)offset, plus);
}

static void on_readdir(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
                       struct fuse_file_info *info)
{
	list(request, size, offset, info, false);
}

static void on_readdirplus(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
                           struct fuse_file_info *info)
{
	list(request, size, offset, info, true);
}

static void on_fsyncdir(fuse_req_t request, fuse_ino_t id, int data_only,
                        struct fuse_file_info *info)
{
	client_fsync_directory(job_begin(request, reply_done, JOB_AS_CALLER),
	                       request_node(request, id), data_only);
}

void directory_ops_add(struct fuse_lowlevel_ops *ops)
{
	ops->opendir = on_opendir;
	ops->releasedir = on_releasedir;
	ops->readdir = on_readdir;
	ops->readdirplus = on_readdirplus;
	ops->fsyncdir = on_fsyncdir;
}
