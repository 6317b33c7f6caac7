#include "fuse/invalidator.h"

#include "client/cache/kernel.h"
#include "fuse/follower.h"
#include "fuse/locker.h"
#include "fuse/negotiate.h"
#include "fuse/probe.h"

/* One for each object whose invalidation is waiting, and one for all the others. */
#define THREADS_MAX 256

static bool drop(void *owner, const struct node *node, struct extent pages)
{
	off_t length = pages.end < ALL_BYTES.end ? (off_t)(pages.end - pages.start) : 0;

	return !fuse_lowlevel_notify_inval_inode(((struct mount *)owner)->session,
	                                         node_number(node),
	                                         pages.end ? (off_t)pages.start : -1, length);
}

static bool store_at(struct mount *mount, const struct node *node, uint64_t offset,
                     struct span data)
{
	struct fuse_bufvec buffer = FUSE_BUFVEC_INIT(data.length);

	buffer.buf[0].mem = (void *)data.at;
	return !fuse_lowlevel_notify_store(mount->session, node_number(node), (off_t)offset,
	                                   &buffer, 0);
}

static bool store(void *owner, const struct node *node, struct span contents)
{
	return store_at(owner, node, 0, contents);
}

/* A store is the one message that raises a size whatever it crosses. The kernel raises the size
 * first and then copies, so a last byte that it cannot read changes the size and no page. */
static void extend(void *owner, const struct node *node, uint64_t size)
{
	store_at(owner, node, size - 1, span_of(NULL, 1));
	/* It leaves an empty page, which a reader would fill by itself and then trust even if it
	 * had been dropped meanwhile. */
	drop(owner, node, (struct extent){size - 1, size});
}

/* Invalidating a name instead would break getcwd and detach mounts below it. */
static void expire_name(void *owner, const struct node *parent, const char *name)
{
	struct fuse_session *session = ((struct mount *)owner)->session;

#if FUSE_VERSION >= FUSE_MAKE_VERSION(3, 16)
	fuse_lowlevel_notify_expire_entry(session, node_number(parent), name, strlen(name));
#else
	fuse_lowlevel_notify_expire_entry(session, node_number(parent), name, strlen(name),
	                                  FUSE_LL_EXPIRE_ONLY);
#endif
}

int invalidator_start(struct mount *mount)
{
	int error = workers_new(THREADS_MAX, &mount->invalidators);

	mount->kernel = (struct kernel_ops){.follow = follower_wake,
	                                    .has_run = caller_has_run,
	                                    .awaits_page = caller_awaits_page,
	                                    .drop = drop,
	                                    .lock = locker_poll,
	                                    .probe = probe_run,
	                                    .extend = extend,
	                                    .store = store,
	                                    .expire_name = kernel_expires_names(mount) ? expire_name
	                                                                               : NULL};
	if (!error)
		error = workers_new(THREADS_MAX, &mount->lockers);
	if (!error)
		cache_set_kernel(mount->client, &mount->kernel, mount, mount->invalidators);
	return error;
}

void invalidator_stop(struct mount *mount)
{
	if (mount->invalidators)
		cache_set_kernel(mount->client, NULL, NULL, NULL);
	workers_free(mount->invalidators);
	workers_free(mount->lockers);
}
