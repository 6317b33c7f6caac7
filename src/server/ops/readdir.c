/* Listing a directory. The server keeps nothing between requests: offsets are the backing file
 * system's own, so they stay good while names come and go, and across a restart. */
#include <dirent.h>
#include <unistd.h>

#include "server/ops/common.h"
#include "server/ops/internal.h"

#define BATCH_SIZE_MIN KIB
#define BATCH_SIZE_MAX (32 * KIB)

struct listing {
	struct server_op *op;
	struct writer writer;
	enum grant_limit limit;
	bool plus;
	bool is_changing; /* by another mount, so the listing has no grant */
};

/* A name that cannot be looked up is listed all the same. */
static bool look_up(struct listing *listing, const struct dirent64 *glance, struct listed *listed,
                    uint8_t handle[HANDLE_MAX])
{
	struct server_op *op = listing->op;
	const char *name = listed->name.at;
	bool found = !act_as_caller(op) &&
	             !(glance ? object_child_by_name(&op->node, name, glance->d_ino, &op->child)
	                      : object_child(&op->node, name, &op->child)) &&
	             !describe_entry(op, &op->node, name, &op->child, listing->limit,
	                             &listed->entry, handle);

	object_put(&op->child);
	if (found) {
		listed->ino = listed->entry.attributes.ino;
		listed->type = IFTODT(listed->entry.attributes.mode);
	}
	return found;
}

/* What another mount has only just changed is likely to change again. A listing grants nothing of
 * it, so that a program that polls a directory does not make each change wait. */
static bool is_in_flux(const struct listing *listing, const char *name)
{
	struct statx stat;

	return listing->is_changing && !act_as_caller(listing->op) &&
	       !stat_at(listing->op->node.fd, name, &stat) &&
	       stat.stx_ctime.tv_sec + 1 >= time(NULL);
}

/* Returns false if there is no room. */
static bool list_name(struct listing *listing, const struct dirent64 *found)
{
	const struct object *directory = &listing->op->node;
	uint8_t handle[HANDLE_MAX];
	struct listed listed = {
		.next_offset = (uint64_t)found->d_off,
		.ino = volume_ino(&directory->volume, found->d_ino),
		.type = found->d_type & 0xf,
		.name = span_of_text(found->d_name),
	};
	bool is_parent = !strcmp(found->d_name, "..");

	/* Some file systems allow names that no Linux program could use. */
	if (listed.name.length > FILE_NAME_MAX)
		return true;
	if (is_parent && !directory->depth)
		listed.ino = directory->handle.id.shown_ino;
	if (listing->plus && !is_parent && strcmp(found->d_name, ".") != 0 &&
	    !is_in_flux(listing, found->d_name))
		listed.has_entry =
			(found->d_type == DT_REG && look_up(listing, found, &listed, handle)) ||
			look_up(listing, NULL, &listed, handle);
	return listed_write(&listing->writer, &listed);
}

/* Returns 1 at the end of the directory, and 0 when the reply is full. */
static int list_names(struct listing *listing, int fd)
{
	_Alignas(struct dirent64) char batch[BATCH_SIZE_MAX];

	for (;;) {
		/* About as many names as will fit: the rest would be read for nothing. */
		size_t size = (listing->writer.capacity - listing->writer.length) /
		              (listing->plus ? 4 : 1);
		ssize_t length =
			getdents64(fd, batch, MIN(MAX(size, BATCH_SIZE_MIN), sizeof(batch)));

		if (length <= 0)
			return length == 0 || errno == ENOENT ? 1 : -errno;
		for (ssize_t at = 0; at < length;) {
			const struct dirent64 *found = (const void *)&batch[at];

			if (!list_name(listing, found))
				return listing->writer.length ? 0 : -EINVAL;
			at += found->d_reclen;
		}
	}
}

int serve_readdir(struct server_op *op)
{
	const struct file_request *request = &op->request;
	struct listing listing = {
		.op = op,
		.writer = writer_of(op->room, MIN(request->length, op->room_size)),
		.plus = request->flags & READDIR_PLUS,
	};
	int result = find_directory(op, request->node, &op->node);

	if (result || (result = watch_names(op, &op->node, &listing.limit)) ||
	    (result = act_as_caller(op)))
		return result;

	listing.is_changing = !grant_parts(op, &op->node, CACHED_ATTRIBUTES);

	int fd = reopen_as_caller(op, &op->node, O_RDONLY | O_DIRECTORY);

	if (fd < 0)
		return fd;
	spare_access_time(op, rights_uid(&op->rights, request->caller.uid), fd);
	if (request->offset && lseek(fd, (off_t)request->offset, SEEK_SET) == -1)
		result = -errno;
	else
		result = list_names(&listing, fd);
	fd_close(fd);
	if (result < 0)
		return result;
	op->reply.flags = result ? READDIR_END : 0;
	op->reply.data.length = (uint32_t)listing.writer.length;
	result = describe(op, &op->node, LIMIT_NONE, &op->reply.entry.attributes);
	if (listing.is_changing)
		op->reply.entry.attributes.grant_ms = 0;
	return result;
}
