#include "server/notify/fsnotify.h"

#include <sys/fanotify.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "server/fs/fd.h"
#include "server/fs/handle.h"
#include "util/log.h"

/* Between reads, so that the kernel merges a stream of events and the server wakes seldom. */
#define REST_NS (4 * NS_PER_MS)
#define READS_PER_TURN 16
#define BUFFER_SIZE (64 * KIB)

/* The two interfaces number these alike. Closing stands in for writes through a mapping, which
 * raise no event. */
#define NAME_LOST (IN_DELETE | IN_MOVED_FROM | IN_MOVED_TO)
#define CONTENTS_CHANGED (IN_MODIFY | IN_CLOSE_WRITE)
#define EVENTS (NAME_LOST | IN_CREATE | CONTENTS_CHANGED | IN_ATTRIB | IN_DELETE_SELF)
#define FANOTIFY_EVENTS (EVENTS | FAN_ONDIR | FAN_EVENT_ON_CHILD)

_Static_assert(EVENTS == (FAN_DELETE | FAN_MOVE | FAN_CREATE | FAN_MODIFY | FAN_CLOSE_WRITE |
                          FAN_ATTRIB | FAN_DELETE_SELF) &&
                       IN_Q_OVERFLOW == FAN_Q_OVERFLOW,
               "inotify and fanotify share their event bits");

static uint64_t fanotify_key(uint64_t fsid, uint64_t stamp)
{
	return hash_number(fsid) ^ stamp;
}

static void report(struct sensors *sensors, struct sensed change, uint64_t mask)
{
	if (mask & (NAME_LOST | IN_CREATE) && *change.name) {
		change.kind = NOTICE_NAME;
		change.name_lost = mask & NAME_LOST;
		sensors->events->changed(sensors->owner, &change);
	}
	if (mask & (CONTENTS_CHANGED | IN_ATTRIB)) {
		change.kind = mask & CONTENTS_CHANGED ? NOTICE_CONTENTS : NOTICE_ATTRIBUTES;
		change.name_lost = false;
		sensors->events->changed(sensors->owner, &change);
	}
}

/* An event is its metadata, a header, the fsid, the directory's kernel handle and the name. Only
 * 4-byte alignment is promised, so each part is copied out. */
static void parse_fanotify(struct sensors *sensors, struct reader *events)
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
			sensors->events->overflowed(sensors->owner);
		read_span(&info, sizeof(struct fanotify_event_info_header));
		read_bytes(&info, &fsid, sizeof(fsid));
		read_bytes(&info, &handle, sizeof(handle));

		const void *bytes = read_span(&info, handle.handle_bytes);

		if (info.failed)
			continue;

		const char *name = info.left ? (const char *)info.at : "";
		uint64_t stamp = stamp_of(handle.handle_type, bytes, handle.handle_bytes);
		struct sensed change = {.mark = {SENSOR_FANOTIFY, fanotify_key(fsid, stamp)},
		                        .name = strcmp(name, ".") ? name : "",
		                        .own = event.pid == self};

		report(sensors, change, event.mask);
		if (event.mask & FAN_DELETE_SELF && !*change.name)
			sensors->events->unmarked(sensors->owner, change.mark);
	}
}

static void parse_inotify(struct sensors *sensors, struct reader *events)
{
	for (struct inotify_event event; events->left >= sizeof(event);) {
		read_bytes(events, &event, sizeof(event));

		const char *name = read_span(events, event.len);
		struct sensed change = {.mark = {SENSOR_INOTIFY, (uint64_t)event.wd},
		                        .name = event.len ? name : ""};

		REQUIRE(!events->failed);
		if (event.mask & IN_Q_OVERFLOW)
			sensors->events->overflowed(sensors->owner);
		else if (event.mask & IN_IGNORED)
			sensors->events->unmarked(sensors->owner, change.mark);
		else
			report(sensors, change, event.mask);
	}
}

/* While events keep coming, the timer reads them and the descriptor is not watched. */
static void drain(struct timer *rest)
{
	struct sensor *sensor = container_of(rest, struct sensor, rest);
	struct sensors *sensors = sensor->sensors;
	char buffer[BUFFER_SIZE];
	int reads = 0;

	for (ssize_t length; reads < READS_PER_TURN &&
	                     (length = read(sensor->watch.fd, buffer, sizeof(buffer))) > 0;
	     reads++) {
		struct reader events = reader_of(buffer, (size_t)length);

		if (sensor == &sensors->kinds[SENSOR_FANOTIFY])
			parse_fanotify(sensors, &events);
		else
			parse_inotify(sensors, &events);
	}
	if (reads)
		timer_start(sensors->loop, rest, reads == READS_PER_TURN ? 0 : REST_NS);
	else
		watch_change(sensors->loop, &sensor->watch, EPOLLIN | EPOLLONESHOT);
}

static void sensor_ready(struct watch *watch, uint32_t events)
{
	drain(&container_of(watch, struct sensor, watch)->rest);
}

void sensors_init(struct sensors *sensors, struct loop *loop, const struct sensor_events *events,
                  void *owner)
{
	int fds[SENSOR_COUNT] = {
		[SENSOR_FANOTIFY] = fanotify_init(FAN_CLASS_NOTIF | FAN_REPORT_DFID_NAME |
	                                                  FAN_NONBLOCK | FAN_CLOEXEC,
	                                          O_RDONLY),
		[SENSOR_INOTIFY] = inotify_init1(IN_NONBLOCK | IN_CLOEXEC),
	};

	*sensors = (struct sensors){.loop = loop, .events = events, .owner = owner};
	for (int kind = 0; kind < SENSOR_COUNT; kind++) {
		struct sensor *sensor = &sensors->kinds[kind];

		*sensor = (struct sensor){sensors, {sensor_ready, fds[kind]}, {.fire = drain}};
		if (fds[kind] >= 0 && watch_add(loop, &sensor->watch, EPOLLIN | EPOLLONESHOT)) {
			close(fds[kind]);
			sensor->watch.fd = fds[kind] = -1;
		}
	}
	if (fds[SENSOR_FANOTIFY] < 0 && fds[SENSOR_INOTIFY] < 0)
		log_warning("neither fanotify nor inotify is available, so clients cache for 1 s");
	else if (fds[SENSOR_FANOTIFY] < 0)
		log_info("fanotify is not available; watching for local changes with inotify");
}

void sensors_fini(struct sensors *sensors)
{
	for (int kind = 0; kind < SENSOR_COUNT; kind++) {
		struct sensor *sensor = &sensors->kinds[kind];

		if (sensor->watch.fd < 0)
			continue;
		timer_stop(sensors->loop, &sensor->rest);
		watch_remove(sensors->loop, &sensor->watch);
		close(sensor->watch.fd);
	}
}

int sensors_mark(struct sensors *sensors, int directory_fd, uint64_t fsid, uint64_t stamp,
                 struct mark *mark)
{
	int error = checked(fanotify_mark(sensors->kinds[SENSOR_FANOTIFY].watch.fd, FAN_MARK_ADD,
	                                  FANOTIFY_EVENTS, directory_fd, "."));

	*mark = (struct mark){SENSOR_FANOTIFY, fanotify_key(fsid, stamp)};
	if (!error || error == -ENOSPC)
		return error;

	int watch = checked(inotify_add_watch(sensors->kinds[SENSOR_INOTIFY].watch.fd,
	                                      fd_path(directory_fd).text, EVENTS | IN_ONLYDIR));

	*mark = (struct mark){SENSOR_INOTIFY, (uint64_t)watch};
	return MIN(watch, 0);
}

void sensors_unmark(struct sensors *sensors, struct mark mark, int directory_fd)
{
	int fd = sensors->kinds[mark.sensor].watch.fd;

	if (mark.sensor == SENSOR_INOTIFY)
		inotify_rm_watch(fd, (int)mark.key);
	else if (directory_fd >= 0)
		fanotify_mark(fd, FAN_MARK_REMOVE, FANOTIFY_EVENTS, directory_fd, ".");
}

void sensors_unmark_strays(struct sensors *sensors)
{
	fanotify_mark(sensors->kinds[SENSOR_FANOTIFY].watch.fd, FAN_MARK_FLUSH, 0, AT_FDCWD, NULL);
}
