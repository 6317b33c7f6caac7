/* How the kernel tells the server of changes in marked directories.
 *
 * fanotify comes first, since it says which changes are the server's own. inotify stands in where
 * that cannot mark; a client's own changes then come back to it, which is only slower. */
#pragma once

#include "proto/types.h"
#include "util/loop/loop.h"

enum sensor_kind {
	SENSOR_FANOTIFY,
	SENSOR_INOTIFY,
	SENSOR_COUNT
};

/* How a sensor's events name the directory. */
struct mark {
	enum sensor_kind sensor;
	uint64_t key; /* for fanotify, see sensors_mark(); for inotify, the watch descriptor */
};

struct sensed {
	struct mark mark;
	enum notice_kind kind;
	const char *name; /* empty for the directory itself */
	bool name_lost;   /* it was removed, or may have been replaced */
	bool own;         /* this process is known to have done it */
};

struct sensor_events {
	void (*changed)(void *owner, const struct sensed *change);
	/* The kernel has taken the mark away. */
	void (*unmarked)(void *owner, struct mark mark);
	void (*overflowed)(void *owner);
};

struct sensor {
	struct sensors *sensors;
	struct watch watch; /* its fd is -1 if the sensor is not to be had */
	struct timer rest;
};

struct sensors {
	struct loop *loop;
	const struct sensor_events *events;
	void *owner;
	struct sensor kinds[SENSOR_COUNT];
};

/* The events run on `loop`. Call these two while it does not run. */
void sensors_init(struct sensors *sensors, struct loop *loop, const struct sensor_events *events,
                  void *owner);
void sensors_fini(struct sensors *sensors);

/* On a worker, with the server's identity. -ENOSPC means that the kernel's limit is reached. */
int sensors_mark(struct sensors *sensors, int directory_fd, uint64_t fsid, uint64_t stamp,
                 struct mark *mark);
/* Without a descriptor, a fanotify mark stays until sensors_unmark_strays(). */
void sensors_unmark(struct sensors *sensors, struct mark mark, int directory_fd);
/* Only when no mark is wanted. */
void sensors_unmark_strays(struct sensors *sensors);
