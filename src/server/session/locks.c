#include "server/session/locks.h"

#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#include "proto/ops.h"
#include "server/fs/credentials.h"
#include "server/fs/fd.h"
#include "server/session/access.h"
#include "server/session/sqlite.h"

#define VISIT_TRIES 20

struct release {
	struct locks *locks;
	void (*released)(void *context, struct inode_id id);
	void *context;
};

void locks_init(struct locks *locks, struct files *files)
{
	*locks = (struct locks){.files = files};
	pthread_mutex_init(&locks->mutex, NULL);
}

static void drop_guard(struct locks *locks, struct lock_holder *holder)
{
	if (holder->guard_fd < 0)
		return;
	fd_close(holder->guard_fd);
	files_refund(locks->files);
	holder->guard_fd = -1;
}

static void holder_free(struct locks *locks, struct lock_holder *holder)
{
	drop_guard(locks, holder);
	fd_close(holder->fd);
	files_refund(locks->files);
	locks->count -= holder->ranges.count;
	ranges_fini(&holder->ranges);
	free(holder);
}

static void release_holder(struct hash_link *link, void *context)
{
	struct lock_holder *holder = container_of(link, struct lock_holder, link);
	struct inode_id id = holder->id;
	struct release *release = context;

	holder_free(release->locks, holder);
	release->released(release->context, id);
}

void locks_fini(struct locks *locks, void (*released)(void *context, struct inode_id id),
                void *context)
{
	hash_visit(&locks->holders, release_holder, &(struct release){locks, released, context});
	hash_fini(&locks->holders);
	pthread_mutex_destroy(&locks->mutex);
}

static struct lock_holder *find_holder(struct locks *locks, struct inode_id id, uint64_t owner,
                                       bool is_flock)
{
	hash_for_each(holder, &locks->holders, inode_id_hash(id), struct lock_holder, link)
		if (inode_id_equal(holder->id, id) && holder->owner == owner &&
		    holder->is_flock == is_flock)
			return holder;
	return NULL;
}

static struct flock flock_of(struct range range)
{
	static const short types[] = {[LOCK_TYPE_NONE] = F_UNLCK,
	                              [LOCK_TYPE_READ] = F_RDLCK,
	                              [LOCK_TYPE_WRITE] = F_WRLCK};

	return (struct flock){
		.l_type = types[range.type],
		.l_whence = SEEK_SET,
		.l_start = (off_t)range.start,
		.l_len = range.end == LOCK_END_OF_FILE ? 0 : (off_t)(range.end - range.start + 1),
	};
}

static int lock_backing(int fd, bool is_flock, struct range range)
{
	static const int operations[] = {[LOCK_TYPE_NONE] = LOCK_UN,
	                                 [LOCK_TYPE_READ] = LOCK_SH,
	                                 [LOCK_TYPE_WRITE] = LOCK_EX};
	struct flock request = flock_of(range);
	int error = checked(is_flock ? flock(fd, operations[range.type] | LOCK_NB)
	                             : fcntl(fd, F_OFD_SETLK, &request));

	return error == -EACCES ? -EAGAIN : error;
}

/* A description for writing also reads if it can, since write locks cannot move to another. One for
 * reading does not write, which would keep the file from being executed. */
static int open_description(const struct open_file *file, unsigned *access)
{
	int append = file->access.flags & OPEN_APPEND ? O_APPEND : 0;

	if (!(file->access.flags & OPEN_WRITE)) {
		*access = OPEN_READ;
		return access_reopen(file->fd, O_RDONLY);
	}
	*access = OPEN_READ | OPEN_WRITE;

	int fd = access_reopen(file->fd, O_RDWR | append);

	if (fd != -EACCES)
		return fd;
	*access = OPEN_WRITE;
	return access_reopen(file->fd, O_WRONLY | append);
}

static int add_holder(struct locks *locks, const struct open_file *file, const struct lock *lock,
                      bool is_flock, struct lock_holder **holder)
{
	struct lock_holder model = {.id = file->descriptor->id,
	                            .owner = lock->owner,
	                            .is_flock = is_flock,
	                            .guard_fd = -1};

	if (!files_charge(locks->files))
		return -ENOLCK;
	model.fd = open_description(file, &model.access);
	if (model.fd < 0) {
		files_refund(locks->files);
		return model.fd;
	}
	*holder = xmemdup(&model, sizeof(model));
	hash_insert(&locks->holders, &(*holder)->link, inode_id_hash(model.id));
	return 0;
}

/* Moves a holder's read locks to a description that can take write locks too. Both hold them for a
 * moment, so nobody can slip in between. */
static int make_writable(struct lock_holder *holder, const struct open_file *file)
{
	unsigned access;
	int fd = open_description(file, &access);
	int error = MIN(fd, 0);

	for (unsigned i = 0; !error && i < holder->ranges.count; i++)
		error = lock_backing(fd, false, holder->ranges.items[i]);
	if (error) {
		fd_close(fd);
		return error;
	}
	fd_close(holder->fd);
	holder->fd = fd;
	holder->access = access;
	return 0;
}

static void record(struct locks *locks, struct lock_holder *holder, struct ranges ranges)
{
	locks->count += ranges.count - holder->ranges.count;
	ranges_fini(&holder->ranges);
	holder->ranges = ranges;
}

static int change(struct locks *locks, struct lock_holder *holder, struct range range,
                  bool *released)
{
	struct ranges after = ranges_with(&holder->ranges, range);
	unsigned before = holder->ranges.count;
	bool is_over_limit =
		after.count > before && locks->count + after.count - before > locks->limit;
	int error = is_over_limit ? -ENOLCK : lock_backing(holder->fd, holder->is_flock, range);

	if (!error) {
		*released = before && range.type != LOCK_TYPE_WRITE;
		record(locks, holder, after);
		return 0;
	}
	ranges_fini(&after);
	/* flock() gives up the old lock before it tries for the new one. */
	if (holder->is_flock && error == -EAGAIN && before) {
		*released = true;
		record(locks, holder, after);
	}
	return error;
}

/* The client's process that holds this very lock, if it is one of the session's. */
static uint32_t find_pid(struct locks *locks, struct inode_id id, uint64_t asker,
                         const struct lock *lock)
{
	hash_for_each(holder, &locks->holders, inode_id_hash(id), struct lock_holder, link) {
		if (!inode_id_equal(holder->id, id) || holder->is_flock || holder->owner == asker)
			continue;
		for (unsigned i = 0; i < holder->ranges.count; i++) {
			const struct range *held = &holder->ranges.items[i];

			if (held->start == lock->start && held->end == lock->end &&
			    held->type == lock->type)
				return holder->pid;
		}
	}
	return 0;
}

static int find_conflict(struct locks *locks, int fd, struct inode_id id, const struct lock *lock,
                         struct lock *conflict)
{
	struct flock found = flock_of((struct range){lock->start, lock->end, lock->type});
	int error = checked(fcntl(fd, F_OFD_GETLK, &found));

	*conflict = (struct lock){0};
	if (!error && found.l_type != F_UNLCK) {
		conflict->type = found.l_type == F_WRLCK ? LOCK_TYPE_WRITE : LOCK_TYPE_READ;
		conflict->start = (uint64_t)found.l_start;
		conflict->end = found.l_len ? conflict->start + (uint64_t)found.l_len - 1
		                            : LOCK_END_OF_FILE;
		conflict->pid = find_pid(locks, id, lock->owner, conflict);
	}
	return error;
}

/* The session's owners share one description, whose lock ends with its last descriptor. */
static int open_guard(struct locks *locks, const struct lock_holder *holder)
{
	hash_for_each(other, &locks->holders, inode_id_hash(holder->id), struct lock_holder, link)
		if (other->guard_fd >= 0 && inode_id_equal(other->id, holder->id))
			return checked(fcntl(other->guard_fd, F_DUPFD_CLOEXEC, 0));
	credentials_become_server();
	return fd_reopen(holder->fd, O_RDWR);
}

static void try_for_guard(struct locks *locks, struct lock_holder *holder)
{
	struct range guard = {SQLITE_GUARD, SQLITE_GUARD, LOCK_TYPE_WRITE};
	bool released;

	if (!files_charge(locks->files))
		return;
	holder->guard_fd = open_guard(locks, holder);
	if (holder->guard_fd < 0)
		files_refund(locks->files);
	/* The owner that has just turned WAL mode on has that byte locked itself. */
	else if (change(locks, holder, (struct range){guard.start, guard.end, LOCK_TYPE_NONE},
	                &released) ||
	         lock_backing(holder->guard_fd, false, guard))
		drop_guard(locks, holder);
}

/* With no guard, the lock is taken first and then given back, so that two machines cannot both pass
 * the test. */
static int lock_wal_database(struct locks *locks, struct lock_holder *holder, struct range range,
                             bool *released)
{
	struct lock any = {.owner = holder->owner,
	                   .start = range.start,
	                   .end = range.end,
	                   .type = LOCK_TYPE_WRITE},
		    other;

	if (locks->may_guard)
		try_for_guard(locks, holder);
	range.end -= holder->guard_fd >= 0;

	int error = change(locks, holder, range, released);

	if (error)
		drop_guard(locks, holder);
	if (error || holder->guard_fd >= 0 ||
	    find_conflict(locks, holder->fd, holder->id, &any, &other) ||
	    other.type == LOCK_TYPE_NONE || other.pid)
		return error;
	range.type = LOCK_TYPE_NONE;
	change(locks, holder, range, released);
	return -EAGAIN;
}

static int change_with_guard(struct locks *locks, struct lock_holder *holder, struct range range,
                             bool *released)
{
	bool is_sqlite = sqlite_is_shared_range(range), has_guard = holder->guard_fd >= 0;
	bool ends_guard = range.type == LOCK_TYPE_NONE && range.start <= SQLITE_GUARD &&
	                  range.end >= SQLITE_GUARD;

	if (is_sqlite && !has_guard && range.type == LOCK_TYPE_READ &&
	    sqlite_is_in_wal_mode(holder->fd))
		return lock_wal_database(locks, holder, range, released);
	range.end -= is_sqlite && has_guard;

	int error = change(locks, holder, range, released);

	if (!error && ends_guard)
		drop_guard(locks, holder);
	return error;
}

int locks_set(struct locks *locks, const struct open_file *file, const struct lock *lock,
              bool is_flock, bool *released)
{
	struct range range = {is_flock ? 0 : lock->start, is_flock ? LOCK_END_OF_FILE : lock->end,
	                      lock->type};
	unsigned needed = lock->type == LOCK_TYPE_WRITE ? OPEN_WRITE : OPEN_READ;
	int error = 0;

	*released = false;
	if (is_flock || lock->type == LOCK_TYPE_NONE)
		needed = 0;
	if (needed & ~file->access.flags)
		return -EBADF;
	pthread_mutex_lock(&locks->mutex);

	struct lock_holder *holder =
		find_holder(locks, file->descriptor->id, lock->owner, is_flock);

	if (!holder && lock->type != LOCK_TYPE_NONE)
		error = add_holder(locks, file, lock, is_flock, &holder);
	else if (holder && (needed & ~holder->access & OPEN_WRITE))
		error = make_writable(holder, file);
	if (holder && !error)
		error = change_with_guard(locks, holder, range, released);
	if (holder && !error && lock->type != LOCK_TYPE_NONE)
		holder->pid = lock->pid;
	if (holder && !holder->ranges.count) {
		hash_remove(&locks->holders, &holder->link);
		holder_free(locks, holder);
	}
	pthread_mutex_unlock(&locks->mutex);
	return error;
}

bool locks_holds(struct locks *locks, struct inode_id id, uint64_t owner, bool is_flock)
{
	pthread_mutex_lock(&locks->mutex);

	bool holds = find_holder(locks, id, owner, is_flock);

	pthread_mutex_unlock(&locks->mutex);
	return holds;
}

int locks_test(struct locks *locks, const struct open_file *file, const struct lock *lock,
               struct lock *conflict)
{
	struct inode_id id = file->descriptor->id;

	if (lock->type == LOCK_TYPE_NONE)
		return -EINVAL;
	pthread_mutex_lock(&locks->mutex);

	struct lock_holder *holder = find_holder(locks, id, lock->owner, false);
	int error = find_conflict(locks, holder ? holder->fd : file->fd, id, lock, conflict);

	pthread_mutex_unlock(&locks->mutex);
	return error;
}

void locks_visit(struct locks *locks, void (*visit)(struct hash_link *holder, void *context),
                 void *context)
{
	for (int tries = 1; pthread_mutex_trylock(&locks->mutex); tries++) {
		if (tries == VISIT_TRIES)
			return;
		usleep(100);
	}
	hash_visit(&locks->holders, visit, context);
	pthread_mutex_unlock(&locks->mutex);
}
