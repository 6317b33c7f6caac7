/* How the kernel tells the server of changes in marked directories and files.
 *
 * fanotify comes first, since it says which changes are the server's own. inotify stands in where
 * that cannot mark; a client's own changes then come back to it, which is only slower. */
#pragma once

#include <pthread.h>

#include "proto/types.h"
#include "util/loop/loop.h"

enum fsnotify_api {
	FSNOTIFY_FANOTIFY,
	FSNOTIFY_FANOTIFY_FILES, /* a group whose events name the file, not its directory */
	FSNOTIFY_INOTIFY,
	FSNOTIFY_API_COUNT
};

/* How a group's events name what is marked. */
struct mark {
	enum fsnotify_api api;
	uint64_t key; /* for fanotify, see fsnotify_mark(); for inotify, the watch descriptor */
};

struct fsnotify_event {
	struct mark mark;
	enum notice_kind kind;
	const char *name; /* empty for what is marked itself */
	bool name_lost;   /* it was removed, or may have been replaced */
	bool own;         /* this process is known to have done it */
};

struct fsnotify_ops {
	void (*changed)(void *owner, const struct fsnotify_event *change);
	/* The kernel has taken the mark away. */
	void (*unmarked)(void *owner, struct mark mark);
	void (*overflowed)(void *owner);
};

struct fsnotify_group {
	struct fsnotify *fsnotify;
	struct watch watch; /* its fd is -1 if the kernel does not offer it */
	struct timer pause;
};

struct fsnotify {
	struct loop *loop;
	const struct fsnotify_ops *events;
	void *owner;
	pthread_mutex_t reading; /* held until what was read has been reported */
	struct fsnotify_group groups[FSNOTIFY_API_COUNT];
};

/* The events run on `loop`. Call these two while it does not run. */
void fsnotify_init(struct fsnotify *fsnotify, struct loop *loop, const struct fsnotify_ops *events,
                   void *owner);
void fsnotify_fini(struct fsnotify *fsnotify);

/* Reports the changes of names that the kernel has queued, on the caller's thread. */
void fsnotify_catch_up(struct fsnotify *fsnotify);

/* On a worker, with the server's credentials. -ENOSPC means that the kernel's limit is reached. */
int fsnotify_mark(struct fsnotify *fsnotify, int fd, bool is_directory, uint64_t fsid,
                  uint64_t stamp, struct mark *mark);
/* Without a descriptor, a fanotify mark stays until fsnotify_unmark_orphans(). */
void fsnotify_unmark(struct fsnotify *fsnotify, struct mark mark, int fd);
/* Only when no mark is wanted. */
void fsnotify_unmark_orphans(struct fsnotify *fsnotify);
