/* Requests on open directories. */
#include <dirent.h>
#include <stdlib.h>

#include "client/ops/directory.h"
#include "client/ops/io.h"
#include "fuse/ops/internal.h"

static struct directory *directory_of(const struct fuse_file_info *info)
{
	return client_directory(current_reader->mount->client, info->fh);
}

static void on_opendir(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info)
{
	struct kernel_reader *reader = current_reader;
	struct listing_use use;
	struct directory *directory = directory_new(
		reader->lane, current_node(),
		(info->flags & O_NOATIME) || reader->mount->spares_directory_atime, &use);

	info->fh = directory_fh(directory);
	info->cache_readdir = use.may_cache;
	info->keep_cache = use.is_current;
	if (fuse_reply_open(req, info))
		directory_free(reader->mount->client, directory);
	loop_expect_work(reader->loop);
}

static void on_releasedir(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info)
{
	directory_free(current_reader->mount->client, directory_of(info));
	fuse_reply_err(req, 0);
}

/* Returns the room that the name takes, which is more than `room` if it was not added. */
static size_t add_name(struct kernel_request *request, struct directory *directory, char *at,
                       size_t room, struct listed *listed)
{
	struct fuse_entry_param entry = {
		.attr = {.st_ino = listed->ino, .st_mode = DTTOIF(listed->type)}};
	off_t next = (off_t)listed->next_offset;

	if (!(request->options & READDIR_PLUS))
		return fuse_add_direntry(request->req, at, room, listed->name.at, &entry.attr,
		                         next);

	size_t needed =
		fuse_add_direntry_plus(request->req, NULL, 0, listed->name.at, &entry, next);

	if (needed > room)
		return needed;

	struct node *node = directory_look_up(request->reader->lane, directory, listed);

	if (node)
		entry_to_kernel(&entry, node, &listed->entry);
	return fuse_add_direntry_plus(request->req, at, room, listed->name.at, &entry, next);
}

static void reply_names(struct kernel_request *request, struct call *call)
{
	struct directory *directory = directory_of(&request->info);
	struct client *client = request->reader->mount->client;
	char *buffer = xmalloc(request->size);
	struct listed listed;
	size_t used = 0;

	while (directory_peek(directory, &listed)) {
		size_t size =
			add_name(request, directory, buffer + used, request->size - used, &listed);

		if (size > request->size - used)
			break;
		used += size;
		directory_advance(directory, &listed);
	}
	/* An empty reply has the kernel complete its copy of the listing, and one that is too short
	 * for a name only ends this reader's. To drop the copy afterwards would make the kernel
	 * ignore attributes that are on their way, and check permissions by the old ones. */
	if (!used && !directory_end(client, directory))
		buffer[used++] = 0;
	directory_pause(client, directory);
	fuse_reply_buf(request->req, buffer, used);
	free(buffer);
	request_end(request);
}

static void list(fuse_req_t req, size_t size, off_t offset, struct fuse_file_info *info, bool plus)
{
	struct kernel_request *request = request_new(req, reply_names, HANDLE_AS_CALLER);

	request->info = *info;
	request->size = size;
	request->options = plus ? READDIR_PLUS : 0;
	client_fetch_names(request_call(request), directory_of(info), (uint64_t)offset, plus);
}

static void on_readdir(fuse_req_t req, fuse_ino_t id, size_t size, off_t offset,
                       struct fuse_file_info *info)
{
	list(req, size, offset, info, false);
}

static void on_readdirplus(fuse_req_t req, fuse_ino_t id, size_t size, off_t offset,
                           struct fuse_file_info *info)
{
	list(req, size, offset, info, true);
}

static void on_fsyncdir(fuse_req_t req, fuse_ino_t id, int data_only, struct fuse_file_info *info)
{
	client_fsync_directory(request_begin(req, reply_done, HANDLE_AS_CALLER), current_node(),
	                       data_only);
}

void directory_ops_add(struct fuse_lowlevel_ops *ops)
{
	ops->opendir = on_opendir;
	ops->releasedir = on_releasedir;
	ops->readdir = on_readdir;
	ops->readdirplus = on_readdirplus;
	ops->fsyncdir = on_fsyncdir;
}
