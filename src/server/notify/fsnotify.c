#include "server/notify/fsnotify.h"

#include <sys/fanotify.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "server/fs/fd.h"
#include "server/fs/handle.h"
#include "util/log.h"

/* Between reads, so that the kernel merges a stream of events and the server wakes seldom. */
#define PAUSE_NS (4 * NS_PER_MS)
#define READS_PER_TURN 16
#define BUFFER_SIZE (64 * KIB)

/* The two interfaces number these alike. Closing stands in for writes through a mapping, which
 * raise no event. */
#define NAME_LOST (IN_DELETE | IN_MOVED_FROM | IN_MOVED_TO)
#define CONTENTS_CHANGED (IN_MODIFY | IN_CLOSE_WRITE)
#define EVENTS (NAME_LOST | IN_CREATE | FILE_EVENTS)
#define FILE_EVENTS (CONTENTS_CHANGED | IN_ATTRIB | IN_DELETE_SELF)

_Static_assert(EVENTS == (FAN_DELETE | FAN_MOVE | FAN_CREATE | FAN_MODIFY | FAN_CLOSE_WRITE |
                          FAN_ATTRIB | FAN_DELETE_SELF) &&
                       IN_Q_OVERFLOW == FAN_Q_OVERFLOW,
               "inotify and fanotify share their event bits");

static uint64_t fanotify_events(enum fsnotify_api api)
{
	return api == FSNOTIFY_FANOTIFY ? EVENTS | FAN_ONDIR | FAN_EVENT_ON_CHILD : FILE_EVENTS;
}

static uint64_t fanotify_key(uint64_t fsid, uint64_t stamp)
{
	return hash_number(fsid) ^ stamp;
}

static void report(struct fsnotify *fsnotify, struct fsnotify_event change, uint64_t mask)
{
	if (mask & (NAME_LOST | IN_CREATE) && *change.name) {
		change.kind = NOTICE_NAME;
		change.name_lost = mask & NAME_LOST;
		fsnotify->events->changed(fsnotify->owner, &change);
	}
	if (mask & (CONTENTS_CHANGED | IN_ATTRIB)) {
		change.kind = mask & CONTENTS_CHANGED ? NOTICE_CONTENTS : NOTICE_ATTRIBUTES;
		change.name_lost = false;
		fsnotify->events->changed(fsnotify->owner, &change);
	}
}

/* An event is its metadata, a header, the fsid, a kernel handle and any name. Only
 * 4-byte alignment is promised, so each part is copied out. */
static void parse_fanotify(struct fsnotify *fsnotify, enum fsnotify_api api, struct reader *events)
{
	pid_t self = getpid();

	for (struct fanotify_event_metadata event; events->left >= sizeof(event);) {
		read_bytes(events, &event, sizeof(event));

		size_t length = event.event_len - sizeof(event);
		struct reader info = reader_of(read_span(events, length), length);
		struct file_handle handle;
		uint64_t fsid;

		REQUIRE(!events->failed);
		if (event.mask & FAN_Q_OVERFLOW)
			fsnotify->events->overflowed(fsnotify->owner);
		read_span(&info, sizeof(struct fanotify_event_info_header));
		read_bytes(&info, &fsid, sizeof(fsid));
		read_bytes(&info, &handle, sizeof(handle));

		const void *bytes = read_span(&info, handle.handle_bytes);

		if (info.failed)
			continue;

		const char *name = info.left ? (const char *)info.at : "";
		uint64_t stamp = stamp_of(handle.handle_type, bytes, handle.handle_bytes);
		struct fsnotify_event change = {.mark = {api, fanotify_key(fsid, stamp)},
		                                .name = strcmp(name, ".") ? name : "",
		                                .own = event.pid == self};

		report(fsnotify, change, event.mask);
		if (event.mask & FAN_DELETE_SELF && !*change.name)
			fsnotify->events->unmarked(fsnotify->owner, change.mark);
	}
}

static void parse_inotify(struct fsnotify *fsnotify, struct reader *events)
{
	for (struct inotify_event event; events->left >= sizeof(event);) {
		read_bytes(events, &event, sizeof(event));

		const char *name = read_span(events, event.len);
		struct fsnotify_event change = {.mark = {FSNOTIFY_INOTIFY, (uint64_t)event.wd},
		                                .name = event.len ? name : ""};

		REQUIRE(!events->failed);
		if (event.mask & IN_Q_OVERFLOW)
			fsnotify->events->overflowed(fsnotify->owner);
		else if (event.mask & IN_IGNORED)
			fsnotify->events->unmarked(fsnotify->owner, change.mark);
		else
			report(fsnotify, change, event.mask);
	}
}

/* Returns how many reads found any. */
static int read_events(struct fsnotify *fsnotify, enum fsnotify_api api)
{
	const struct fsnotify_group *group = &fsnotify->groups[api];
	char buffer[BUFFER_SIZE];
	int reads = 0;

	pthread_mutex_lock(&fsnotify->reading);

	for (ssize_t length;
	     reads < READS_PER_TURN && (length = read(group->watch.fd, buffer, sizeof(buffer))) > 0;
	     reads++) {
		struct reader events = reader_of(buffer, (size_t)length);

		if (api == FSNOTIFY_INOTIFY)
			parse_inotify(fsnotify, &events);
		else
			parse_fanotify(fsnotify, api, &events);
	}
	pthread_mutex_unlock(&fsnotify->reading);
	return reads;
}

void fsnotify_catch_up(struct fsnotify *fsnotify)
{
	read_events(fsnotify, FSNOTIFY_FANOTIFY);
	read_events(fsnotify, FSNOTIFY_INOTIFY);
}

/* While events keep coming, the timer reads them and the descriptor is not watched. */
static void drain(struct timer *pause)
{
	struct fsnotify_group *group = container_of(pause, struct fsnotify_group, pause);
	struct fsnotify *fsnotify = group->fsnotify;
	int reads = read_events(fsnotify, (enum fsnotify_api)(group - fsnotify->groups));

	if (reads)
		timer_start(fsnotify->loop, pause, reads == READS_PER_TURN ? 0 : PAUSE_NS);
	else
		watch_change(fsnotify->loop, &group->watch, EPOLLIN | EPOLLONESHOT);
}

static void group_ready(struct watch *watch, uint32_t events)
{
	drain(&container_of(watch, struct fsnotify_group, watch)->pause);
}

void fsnotify_init(struct fsnotify *fsnotify, struct loop *loop, const struct fsnotify_ops *events,
                   void *owner)
{
	unsigned flags = FAN_CLASS_NOTIF | FAN_NONBLOCK | FAN_CLOEXEC;
	int fds[FSNOTIFY_API_COUNT] = {
		[FSNOTIFY_FANOTIFY] = fanotify_init(flags | FAN_REPORT_DFID_NAME, O_RDONLY),
		[FSNOTIFY_FANOTIFY_FILES] = fanotify_init(flags | FAN_REPORT_FID, O_RDONLY),
		[FSNOTIFY_INOTIFY] = inotify_init1(IN_NONBLOCK | IN_CLOEXEC),
	};

	*fsnotify = (struct fsnotify){.loop = loop,
	                              .events = events,
	                              .owner = owner,
	                              .reading = PTHREAD_MUTEX_INITIALIZER};
	for (int kind = 0; kind < FSNOTIFY_API_COUNT; kind++) {
		struct fsnotify_group *group = &fsnotify->groups[kind];

		*group = (struct fsnotify_group){
			fsnotify, {group_ready, fds[kind]}, {.fire = drain}};
		if (fds[kind] >= 0 && watch_add(loop, &group->watch, EPOLLIN | EPOLLONESHOT)) {
			close(fds[kind]);
			group->watch.fd = fds[kind] = -1;
		}
	}
	if (fds[FSNOTIFY_FANOTIFY] < 0 && fds[FSNOTIFY_INOTIFY] < 0)
		log_warning("neither fanotify nor inotify is available, so clients cache for 1 s");
	else if (fds[FSNOTIFY_FANOTIFY] < 0)
		log_info("fanotify is not available; watching for local changes with inotify");
}

void fsnotify_fini(struct fsnotify *fsnotify)
{
	for (int kind = 0; kind < FSNOTIFY_API_COUNT; kind++) {
		struct fsnotify_group *group = &fsnotify->groups[kind];

		if (group->watch.fd < 0)
			continue;
		timer_stop(fsnotify->loop, &group->pause);
		watch_remove(fsnotify->loop, &group->watch);
		close(group->watch.fd);
	}
}

int fsnotify_mark(struct fsnotify *fsnotify, int fd, bool is_directory, uint64_t fsid,
                  uint64_t stamp, struct mark *mark)
{
	enum fsnotify_api api = is_directory ? FSNOTIFY_FANOTIFY : FSNOTIFY_FANOTIFY_FILES;
	int error = checked(fanotify_mark(fsnotify->groups[api].watch.fd, FAN_MARK_ADD,
	                                  fanotify_events(api), AT_FDCWD, fd_path(fd).text));

	*mark = (struct mark){api, fanotify_key(fsid, stamp)};
	if (!error || error == -ENOSPC)
		return error;

	int watch = checked(inotify_add_watch(fsnotify->groups[FSNOTIFY_INOTIFY].watch.fd,
	                                      fd_path(fd).text, EVENTS));

	*mark = (struct mark){FSNOTIFY_INOTIFY, (uint64_t)watch};
	return MIN(watch, 0);
}

void fsnotify_unmark(struct fsnotify *fsnotify, struct mark mark, int fd)
{
	int group = fsnotify->groups[mark.api].watch.fd;

	if (mark.api == FSNOTIFY_INOTIFY)
		inotify_rm_watch(group, (int)mark.key);
	else if (fd >= 0)
		fanotify_mark(group, FAN_MARK_REMOVE, fanotify_events(mark.api), AT_FDCWD,
		              fd_path(fd).text);
}

void fsnotify_unmark_orphans(struct fsnotify *fsnotify)
{
	for (int api = 0; api < FSNOTIFY_INOTIFY; api++)
		fanotify_mark(fsnotify->groups[api].watch.fd, FAN_MARK_FLUSH, 0, AT_FDCWD, NULL);
}
