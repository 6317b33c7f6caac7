#include "server/session/files.h"

#include <stdlib.h>

#include "server/fs/fd.h"

void files_init(struct files *files, struct export *export, struct file_budget *budget)
{
	*files = (struct files){.export = export, .budget = budget};
	pthread_mutex_init(&files->mutex, NULL);
}

static bool count_up_to(atomic_uint *counter, unsigned limit)
{
	for (unsigned seen = *counter; seen < limit;)
		if (atomic_compare_exchange_weak(counter, &seen, seen + 1))
			return true;
	return false;
}

bool files_charge(struct files *files)
{
	struct file_budget *budget = files->budget;

	if (!count_up_to(&files->used, budget->limit - budget->limit / 4))
		return false;
	if (count_up_to(&budget->used, budget->limit))
		return true;
	files->used--;
	return false;
}

void files_refund(struct files *files)
{
	files->used--;
	files->budget->used--;
}

int files_reserve(struct files *files)
{
	if (!count_up_to(&files->count, files->limit))
		return -ENFILE;
	if (files_charge(files))
		return 0;
	files->count--;
	return -ENFILE;
}

void files_unreserve(struct files *files)
{
	files->count--;
	files_refund(files);
}

void open_file_put(struct open_file *file)
{
	if (file && atomic_fetch_sub(&file->references, 1) == 1) {
		holder_close(file->holders, file->holder);
		descriptor_put(file->descriptor);
		fd_close(file->direct_fd);
		pthread_mutex_destroy(&file->mutex);
		free(file);
	}
}

/* Ends a file that is no longer in the table. Calls that hold it can still finish. */
static void retire(struct hash_link *link, void *context)
{
	struct open_file *file = container_of(link, struct open_file, link);
	struct files *files = context;

	descriptors_withdraw(files->export->descriptors, file->descriptor);
	files_unreserve(files);
	if (file->direct_fd >= 0)
		files_refund(files);
	open_file_put(file);
}

void files_fini(struct files *files)
{
	hash_visit(&files->table, retire, files);
	hash_fini(&files->table);
	pthread_mutex_destroy(&files->mutex);
}

/* No two ids have one hash. */
static struct hash_link *search(struct files *files, uint64_t id)
{
	return hash_first(&files->table, hash_number(id));
}

static void replace(struct files *files, uint64_t id, struct open_file *file)
{
	pthread_mutex_lock(&files->mutex);

	struct hash_link *old = search(files, id);

	if (old)
		hash_remove(&files->table, old);
	if (file)
		hash_insert(&files->table, &file->link, hash_number(id));
	pthread_mutex_unlock(&files->mutex);
	if (old)
		retire(old, files);
}

void files_add(struct files *files, const struct open_file *model, const struct object *object,
               uint64_t runner)
{
	struct open_file *file = xmemdup(model, sizeof(*model));
	struct descriptor descriptor = {
		.fd = file->fd,
		.kind = DESCRIPTOR_OPEN,
		.export = files->export->serial,
		.id = object->handle.id,
		.volume = object->volume,
		.runner = runner,
	};

	file->descriptor = descriptors_add(files->export->descriptors, &descriptor);
	file->checked_ns = monotonic_ns();
	file->references = 1;
	strand_init(&file->strand);
	pthread_mutex_init(&file->mutex, NULL);
	list_init(&file->early);
	replace(files, file->id, file);
}

void files_remove(struct files *files, uint64_t id)
{
	replace(files, id, NULL);
}

struct open_file *files_get(struct files *files, uint64_t id)
{
	pthread_mutex_lock(&files->mutex);

	struct open_file *file = hash_item_at(search(files, id), offsetof(struct open_file, link));

	if (file)
		file->references++;
	pthread_mutex_unlock(&files->mutex);
	return file;
}
