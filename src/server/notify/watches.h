/* Which tenants care about which directories, so that each hears of the changes to names there, and
 * of what local programs do to the files there. Any thread may use these. */
#pragma once

#include "server/notify/fsnotify.h"
#include "server/notify/interest.h"

struct watches {
	struct roster *roster;
	struct sensors sensors;
	pthread_mutex_t marking; /* held across adding or removing a mark, and taken first */
	pthread_mutex_t mutex;
	struct hash by_directory, by_mark;
	struct list interests; /* the soonest to lapse first */
	struct list unwanted;  /* directories with no interest left */
	bool has_strays;
	/* Set while exports overlap across file systems. They then number one file differently, so
	 * tenants hear from the kernel even of what clients change. */
	atomic_bool echoes;
};

/* Local changes are read on `loop`. Call these two while it does not run. */
void watches_init(struct watches *watches, struct loop *loop, struct roster *roster);
void watches_fini(struct watches *watches);

/* Returns LIMIT_NONE if the tenant will hear of every change in the directory for INTEREST_NS, or
 * why not. A new directory needs a worker, which may be switched to the server's identity: a loop
 * gets WOULD_BLOCK. */
int watches_subscribe(struct watches *watches, struct tenant *tenant,
                      const struct object *directory);
void watches_forget(struct watches *watches, struct tenant *tenant);

/* Tells the others that `actor` made, removed or replaced a name. */
void watches_tell(struct watches *watches, const struct tenant *actor,
                  const struct object *directory, struct span name, bool moves_paths);

/* Lets interests lapse, and removes marks that nobody needs. One worker at a time. */
void watches_sweep(struct watches *watches);
size_t watches_count(struct watches *watches);
