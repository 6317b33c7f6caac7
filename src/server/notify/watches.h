/* Which sessions care about which directories, so that each hears of the changes to names there,
 * and of what local programs do to the files there. An open file can be watched by itself too. Any
 * thread may use these. */
#pragma once

#include "server/fs/object.h"
#include "server/notify/fsnotify.h"
#include "server/notify/subscriber.h"

struct watches {
	struct subscribers *subscribers;
	struct fsnotify fsnotify;
	pthread_mutex_t marking; /* held across adding or removing a mark, and taken first */
	pthread_mutex_t mutex;
	struct hash by_object, by_mark;
	struct list subscriptions; /* the soonest to lapse first */
	struct list unwanted;      /* those with no subscription left */
	bool has_orphans;
	/* Set while exports overlap across file systems. They then number one file differently, so
	 * sessions hear from the kernel even of what clients change. */
	atomic_bool reports_own;
};

/* Local changes are read on `loop`. Call these two while it does not run. */
void watches_init(struct watches *watches, struct loop *loop, struct subscribers *subscribers);
void watches_fini(struct watches *watches);

/* Returns LIMIT_NONE if the session will hear of every change in the object for SUBSCRIPTION_MS, or
 * why not. A new object needs a worker, which may be switched to the server's credentials: a
 * loop gets WOULD_BLOCK. */
int watches_subscribe(struct watches *watches, struct subscriber *subscriber,
                      const struct object *object);
/* For a file that is not open: half of a session's watches are kept for those and directories. */
bool watches_may_add_file(struct watches *watches, const struct subscriber *subscriber,
                          const struct object *file);
void watches_forget(struct watches *watches, struct subscriber *subscriber);

/* Tells the others that `actor` made, removed or replaced a name. */
void watches_notify(struct watches *watches, struct actor *actor, const struct object *directory,
                    struct span name, bool loses_name);

/* Lets subscriptions lapse, and removes marks that nobody needs. One worker at a time. */
void watches_sweep(struct watches *watches);
size_t watches_count(struct watches *watches);
