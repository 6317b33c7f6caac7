#include "server/session/sharing.h"

#include <stdlib.h>

#define BLOCK_SIZE 4096u
/* Before Linux 6.16, a drop does not wait for pages that were already being written back. */
#define LATE_PAGES_NS (2 * NS_PER_S)
#define MASK_BYTES_MAX (64 * MIB) /* of all files together; past it, writers wait */

struct shared_file {
	struct hash_link link;
	struct shared_files *files;
	uint64_t device;
	struct inode_id id;
	/* A merge reads and then writes, so it excludes every other write. So does whatever uses
	 * the blocks of a sharer. */
	pthread_rwlock_t writing;
	pthread_mutex_t mutex; /* for the list, and all of each sharer */
	struct list sharers;
	atomic_uint unready_count;
};

struct sharer {
	struct shared_file *file;
	struct list link;
	struct notice_queue *queue; /* referenced */
	bool may_map;
	atomic_bool has_company;
	/* The number of the notice that its mount must drop before it has copies of its pages, or
	 * 0 once it is ready. */
	uint64_t told;
	uint64_t dropped_ns; /* when we first saw that it had */
	struct hash blocks;  /* that others have written meanwhile */
};

struct block {
	struct hash_link link; /* by its index in the file */
	uint8_t *written;      /* a bit for each byte, or NULL for all of them */
};

void shared_files_init(struct shared_files *files)
{
	*files = (struct shared_files){0};
	pthread_mutex_init(&files->mutex, NULL);
}

void shared_files_fini(struct shared_files *files)
{
	hash_fini(&files->table);
	pthread_mutex_destroy(&files->mutex);
}

static struct shared_file *find_or_add(struct shared_files *files, uint64_t device,
                                       struct inode_id id)
{
	hash_for_each(file, &files->table, hash_number(id.shown_ino), struct shared_file, link)
		if (file->device == device && file->id.stamp == id.stamp)
			return file;

	struct shared_file *file = xmalloc(sizeof(*file));

	*file = (struct shared_file){.files = files,
	                             .device = device,
	                             .id = id,
	                             .writing = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP,
	                             .mutex = PTHREAD_MUTEX_INITIALIZER};
	list_init(&file->sharers);
	hash_insert(&files->table, &file->link, hash_number(id.shown_ino));
	return file;
}

struct sharer *sharer_new(struct shared_files *files, struct actor *actor, struct inode_id id,
                          bool may_map)
{
	struct notice notice = {NOTICE_CONTENTS, id.shown_ino, span_of_text("")};
	struct sharer *sharer = xmalloc(sizeof(*sharer));

	pthread_mutex_lock(&files->mutex);

	struct shared_file *file = find_or_add(files, actor->subscriber->export->volume.device, id);

	*sharer = (struct sharer){.file = file,
	                          .queue = notice_queue_get(actor->subscriber->queue),
	                          .may_map = may_map};
	pthread_mutex_lock(&file->mutex);
	list_for_each(other, &file->sharers, struct sharer, link) {
		if (other->queue == sharer->queue)
			continue;
		sharer->has_company = true;
		if (atomic_exchange(&other->has_company, true) || !other->may_map)
			continue;
		other->told = notice_queue_post(other->queue, &notice, LOSS_NONE);
		file->unready_count++;
	}
	list_append(&file->sharers, &sharer->link);
	pthread_mutex_unlock(&file->mutex);
	pthread_mutex_unlock(&files->mutex);
	return sharer;
}

static void set_mask(struct shared_files *files, struct block *block, uint8_t *written)
{
	files->mask_bytes -= block->written ? BLOCK_SIZE / 8 : 0;
	files->mask_bytes += written ? BLOCK_SIZE / 8 : 0;
	free(block->written);
	block->written = written;
}

static void free_block(struct hash_link *link, void *context)
{
	struct block *block = container_of(link, struct block, link);
	struct shared_files *files = context;

	set_mask(files, block, NULL);
	files->mask_bytes -= sizeof(*block);
	free(block);
}

static void make_ready(struct sharer *sharer)
{
	sharer->file->unready_count -= sharer->told != 0;
	sharer->told = 0;
	hash_visit(&sharer->blocks, free_block, sharer->file->files);
	hash_fini(&sharer->blocks);
	sharer->blocks = (struct hash){0};
}

void sharer_free(struct sharer *sharer)
{
	if (!sharer)
		return;

	struct shared_file *file = sharer->file;
	struct shared_files *files = file->files;

	pthread_mutex_lock(&files->mutex);
	pthread_mutex_lock(&file->mutex);
	make_ready(sharer);
	list_remove(&sharer->link);
	pthread_mutex_unlock(&file->mutex);
	if (list_is_empty(&file->sharers)) {
		hash_remove(&files->table, &file->link);
		free(file);
	}
	pthread_mutex_unlock(&files->mutex);
	notice_queue_put(sharer->queue);
	free(sharer);
}

bool sharer_has_company(const struct sharer *sharer)
{
	return sharer->has_company;
}

/* Returns whether another session's sharer is still not ready. */
static bool review_sharers(const struct sharer *writer)
{
	struct shared_file *file = writer->file;
	uint64_t now_ns = monotonic_ns();
	bool any_is_unready = false;

	pthread_mutex_lock(&file->mutex);
	list_for_each(sharer, &file->sharers, struct sharer, link) {
		if (sharer->told && sharer->told <= sharer->queue->dropped && !sharer->dropped_ns)
			sharer->dropped_ns = now_ns;
		if (sharer->told && sharer->dropped_ns &&
		    (now_ns > sharer->dropped_ns + LATE_PAGES_NS ||
		     file->files->mask_bytes > MASK_BYTES_MAX))
			make_ready(sharer);
		any_is_unready |= sharer->told && sharer->queue != writer->queue;
	}
	pthread_mutex_unlock(&file->mutex);
	return any_is_unready;
}

int sharer_begin_write(struct sharer *sharer, bool merges)
{
	struct shared_file *file = sharer->file;

	if (file->unready_count && review_sharers(sharer) &&
	    file->files->mask_bytes > MASK_BYTES_MAX)
		return -STATUS_GRACE;
	/* A write that began while all were ready ends before any that must be recorded. */
	if (!merges) {
		pthread_rwlock_rdlock(&file->writing);
		if (!file->unready_count)
			return 0;
		pthread_rwlock_unlock(&file->writing);
	}
	pthread_rwlock_wrlock(&file->writing);
	return 0;
}

void sharer_end_write(struct sharer *sharer)
{
	pthread_rwlock_unlock(&sharer->file->writing);
}

static struct block *find_block(const struct sharer *sharer, uint64_t offset)
{
	return hash_item_at(hash_first(&sharer->blocks, hash_number(offset / BLOCK_SIZE)),
	                    offsetof(struct block, link));
}

static void record(struct sharer *sharer, uint64_t offset, size_t length, const uint8_t *mask)
{
	struct shared_files *files = sharer->file->files;

	for (size_t done = 0, part; done < length; done += part) {
		struct block *block = find_block(sharer, offset + done);
		size_t first = (offset + done) % BLOCK_SIZE;

		part = MIN(length - done, BLOCK_SIZE - first);
		if (!block) {
			block = xcalloc(1, sizeof(*block));
			files->mask_bytes += sizeof(*block);
			set_mask(files, block, xcalloc(1, BLOCK_SIZE / 8));
			hash_insert(&sharer->blocks, &block->link,
			            hash_number((offset + done) / BLOCK_SIZE));
		}
		if (part == BLOCK_SIZE && !mask)
			set_mask(files, block, NULL);
		for (size_t i = 0; block->written && i < part; i++)
			if (!mask || isset(mask, done + i))
				setbit(block->written, first + i);
	}
}

void sharer_wrote(struct sharer *sharer, uint64_t offset, size_t length, const uint8_t *mask)
{
	struct shared_file *file = sharer->file;

	if (!file->unready_count)
		return;
	pthread_mutex_lock(&file->mutex);
	list_for_each(other, &file->sharers, struct sharer, link)
		if (other->told && other->queue != sharer->queue)
			record(other, offset, length, mask);
	pthread_mutex_unlock(&file->mutex);
}

uint8_t *sharer_own_bytes(struct sharer *sharer, uint64_t offset, size_t length)
{
	const struct block *block = NULL;
	uint8_t *mask = NULL;

	if (!sharer->file->unready_count)
		return NULL;
	pthread_mutex_lock(&sharer->file->mutex);
	if (sharer->blocks.count)
		mask = xcalloc(1, howmany(length, 8));
	for (size_t i = 0; mask && i < length; i++) {
		size_t at = (offset + i) % BLOCK_SIZE;

		if (!i || !at)
			block = find_block(sharer, offset + i);
		if (!block || (block->written && isclr(block->written, at)))
			setbit(mask, i);
	}
	pthread_mutex_unlock(&sharer->file->mutex);
	return mask;
}
