#include "server/session/leftovers.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "server/fs/fd.h"
#include "server/fs/search.h"
#include "server/state/records.h"
#include "util/log.h"
#include "util/systemd.h"

/* A run of keys and paths, each ended by a NUL. */
#define RECORD "open_files"
#define KEY_SIZE_MAX (ID_TEXT_SIZE + 17)

struct leftover {
	struct list link;
	struct hash_link by_key;
	char key[KEY_SIZE_MAX]; /* the session and its number for the file */
	char *path;             /* below the export, or else NULL and the rest */
	int fd;
	uint64_t volume_id, volume_shown_id;
	char *removal; /* what takes it out of systemd's store, if it is there */
};

struct adding {
	struct leftovers *leftovers;
	const struct net_id *session_id;
	const struct export *export;
	const char *top;
};

static char *key_of(const struct net_id *session_id, uint64_t file_id, char key[KEY_SIZE_MAX])
{
	char session[ID_TEXT_SIZE];

	snprintf(key, KEY_SIZE_MAX, "%s-%" PRIx64, id_format(session_id, session), file_id);
	return key;
}

static struct leftover *add(struct leftovers *leftovers, const char *key, size_t length,
                            const char *path, int fd)
{
	struct leftover *leftover = xcalloc(1, sizeof(*leftover));

	snprintf(leftover->key, sizeof(leftover->key), "%.*s", (int)length, key);
	leftover->path = path ? xstrdup(path) : NULL;
	leftover->fd = fd;
	list_append(&leftovers->all, &leftover->link);
	hash_insert(&leftovers->by_key, &leftover->by_key,
	            hash_bytes(0, leftover->key, strlen(leftover->key)));
	return leftover;
}

static void unlist(struct leftovers *leftovers, struct leftover *leftover)
{
	list_remove(&leftover->link);
	hash_remove(&leftovers->by_key, &leftover->by_key);
}

/* systemd's copy would keep the file's room after the client has closed it. */
static void leftover_free(struct leftover *leftover, bool is_used_up)
{
	if (is_used_up && leftover->removal)
		systemd_notify(leftover->removal, -1);
	free(leftover->removal);
	if (leftover->fd >= 0)
		close(leftover->fd);
	free(leftover->path);
	free(leftover);
}

static struct leftover *take(struct leftovers *leftovers, const char *key)
{
	struct leftover *found = NULL;

	pthread_mutex_lock(&leftovers->mutex);
	hash_for_each(leftover, &leftovers->by_key, hash_bytes(0, key, strlen(key)),
	              struct leftover, by_key)
		if (!strcmp(leftover->key, key))
			found = leftover;
	if (found)
		unlist(leftovers, found);
	pthread_mutex_unlock(&leftovers->mutex);
	return found;
}

static void inherit(void *leftovers, const char *name, int fd)
{
	char *at = strchrnul(name, '.');
	struct leftover *leftover = add(leftovers, name, (size_t)(at - name), NULL, fd);

	if (*at)
		leftover->volume_id = strtoull(at + 1, &at, 16);
	if (*at)
		leftover->volume_shown_id = strtoull(at + 1, NULL, 16);
	leftover->removal = xasprintf("FDSTOREREMOVE=1\nFDNAME=%s", name);
}

void leftovers_init(struct leftovers *leftovers)
{
	pthread_mutex_init(&leftovers->mutex, NULL);
	list_init(&leftovers->all);
	systemd_take_descriptors(inherit, leftovers);
}

static FILE *open_record(const struct state *state, int flags, const char *mode)
{
	int fd = openat(state->directory_fd, RECORD, flags | O_NOFOLLOW | O_CLOEXEC, 0600);

	return fd < 0 ? NULL : fdopen(fd, mode);
}

void leftovers_load(struct leftovers *leftovers, const struct state *state, unsigned keep_ms)
{
	FILE *record = open_record(state, O_RDONLY, "r");
	char *key = NULL, *path = NULL;
	size_t key_size = 0, path_size = 0;

	leftovers->until_ns = monotonic_ns() + keep_ms * NS_PER_MS;
	if (!record)
		return;
	while (getdelim(&key, &key_size, '\0', record) > 0 &&
	       getdelim(&path, &path_size, '\0', record) > 0)
		add(leftovers, key, strlen(key), path, -1);
	free(key);
	free(path);
	fclose(record);
	unlinkat(state->directory_fd, RECORD, 0);
}

static void drop_all(struct leftovers *leftovers, bool are_used_up)
{
	struct list dropped;

	list_init(&dropped);
	pthread_mutex_lock(&leftovers->mutex);
	list_splice(&dropped, &leftovers->all);
	hash_fini(&leftovers->by_key);
	pthread_mutex_unlock(&leftovers->mutex);
	list_for_each(leftover, &dropped, struct leftover, link)
		leftover_free(leftover, are_used_up);
}

void leftovers_expire(struct leftovers *leftovers)
{
	if (monotonic_ns() > leftovers->until_ns)
		drop_all(leftovers, true);
}

void leftovers_fini(struct leftovers *leftovers)
{
	drop_all(leftovers, false);
	pthread_mutex_destroy(&leftovers->mutex);
}

static int adopt(struct leftover *leftover, const struct export *export, struct object *object)
{
	struct volume *volume = &object->volume;

	object->fd = leftover->fd;
	object->owns_fd = true;
	leftover->fd = -1;

	int error = stat_fd(object->fd, &object->stat);

	if (error || (error = volume_probe(volume, object->fd, &object->stat)))
		return error;
	volume->export_fd = export->fd;
	volume->id = leftover->volume_id;
	volume->shown_id = leftover->volume_shown_id;
	return volume_identify(volume, object->fd, "", &object->stat, &object->handle);
}

/* It may have been renamed while no server ran. */
static bool search_beside(char *path, struct export *export, struct inode_id id,
                          uint64_t deadline_ns, struct object *object)
{
	char *slash = strrchr(path, '/');
	struct object directory;

	*(slash ? slash : path) = '\0';
	object_init(&directory);

	bool is_found = !object_at_path(export, path, &directory) &&
	                object_search(&directory, id, 0, deadline_ns, object);

	object_put(&directory);
	return is_found;
}

bool leftovers_find(struct leftovers *leftovers, const struct net_id *session_id, uint64_t file_id,
                    struct export *export, struct inode_id id, uint64_t deadline_ns,
                    struct object *object)
{
	char key[KEY_SIZE_MAX];
	struct leftover *leftover = take(leftovers, key_of(session_id, file_id, key));

	if (!leftover)
		return false;

	int error = leftover->path ? object_at_path(export, leftover->path, object)
	                           : adopt(leftover, export, object);
	bool is_found = !error && inode_id_equal(object->handle.id, id);

	if (!is_found)
		object_put(object);
	if (!is_found && leftover->path)
		is_found = search_beside(leftover->path, export, id, deadline_ns, object);
	leftover_free(leftover, true);
	return is_found;
}

void leftovers_forget(struct leftovers *leftovers, const struct net_id *session_id,
                      uint64_t file_id)
{
	char key[KEY_SIZE_MAX];
	struct leftover *leftover = take(leftovers, key_of(session_id, file_id, key));

	if (leftover)
		leftover_free(leftover, true);
}

static void add_file(struct hash_link *link, void *context)
{
	const struct open_file *file = container_of(link, struct open_file, link);
	const struct volume *volume = &file->descriptor->volume;
	const struct adding *adding = context;
	char key[KEY_SIZE_MAX], path[PATH_MAX] = "";
	size_t top_length = strlen(adding->top);
	struct stat stat;

	key_of(adding->session_id, file->id, key);
	if (!fstat(file->fd, &stat) && !stat.st_nlink) {
		/* A new description, so that systemd holds none of our locks or flags. */
		struct leftover *leftover = add(adding->leftovers, key, strlen(key), NULL,
		                                open(fd_path(file->fd).text, O_PATH | O_CLOEXEC));

		leftover->volume_id = volume->id;
		leftover->volume_shown_id = volume->shown_id;
	} else if ((!adding->export->reopens_by_handle || volume->id) &&
	           readlink(fd_path(file->fd).text, path, sizeof(path) - 1) > 0 &&
	           !strncmp(path, adding->top, top_length) && path[top_length] == '/') {
		add(adding->leftovers, key, strlen(key), path + top_length + 1, -1);
	}
}

void leftovers_add(struct leftovers *leftovers, const struct net_id *session_id,
                   struct files *files)
{
	char top[PATH_MAX] = "";

	if (readlink(fd_path(files->export->fd).text, top, sizeof(top) - 1) > 0)
		hash_visit(
			&files->table, add_file,
			&(struct adding){leftovers, session_id, files->export, top[1] ? top : ""});
}

void leftovers_save(struct leftovers *leftovers, const struct state *state)
{
	FILE *record = NULL;
	size_t lost = 0;

	list_for_each(leftover, &leftovers->all, struct leftover, link) {
		if (leftover->path) {
			record = record ? record
			                : open_record(state, O_WRONLY | O_CREAT | O_TRUNC, "w");
			if (record)
				fprintf(record, "%s%c%s%c", leftover->key, 0, leftover->path, 0);
			continue;
		}

		if (leftover->removal)
			continue;

		char *text =
			xasprintf("FDSTORE=1\nFDPOLL=0\nFDNAME=%s.%" PRIx64 ".%" PRIx64,
		                  leftover->key, leftover->volume_id, leftover->volume_shown_id);

		lost += lost || !systemd_notify(text, leftover->fd);
		free(text);
	}
	if (record)
		fclose(record);
	if (lost)
		log_warning("%zu open files have no name, and only systemd could have kept them",
		            lost);
}
