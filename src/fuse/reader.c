#include "fuse/reader.h"

#include <linux/fuse.h>
#include <stdlib.h>
#include <unistd.h>

#include "fuse/request.h"
#include "util/log.h"

#define REQUESTS_PER_TURN 16
#define PAYLOAD_WORTH_TAKING (32 * KIB)
/* Requests are read to here in a buffer, so that a write's bytes begin on its second unit. */
#define HEADERS_AT (POOL_UNIT - sizeof(struct fuse_in_header) - sizeof(struct fuse_write_in))

static _Thread_local struct station *current;

struct station *station_current(void)
{
	return current;
}

static size_t buffer_size(const struct station *station)
{
	/* The last unit is for an extended attribute's name, beside a value of the largest size. */
	return POOL_UNIT + station->mount->io_max + POOL_UNIT;
}

bool station_take_payload(struct station *station, const void *payload, size_t length)
{
	struct pool *pool = client_lane_pool(station->lane);
	size_t used = POOL_UNIT + ROUND_UP(length, POOL_UNIT);

	if (!station->pooled || payload != station->pooled + POOL_UNIT ||
	    length < PAYLOAD_WORTH_TAKING)
		return false;
	pool_put(pool, station->pooled, POOL_UNIT);
	pool_put(pool, station->pooled + used, buffer_size(station) - used);
	station->pooled = NULL;
	return true;
}

static void stop_listening(struct station *station)
{
	if (station->listening)
		watch_remove(station->loop, &station->device);
	station->listening = false;
}

static bool serve_one(struct station *station)
{
	if (!station->pooled)
		station->pooled = pool_get(client_lane_pool(station->lane), buffer_size(station));

	void *request = (station->pooled ? station->pooled : station->spare) + HEADERS_AT;
	const struct fuse_in_header *header = request;
	ssize_t length = read(station->device.fd, request, buffer_size(station) - HEADERS_AT);

	if (length < 0) {
		if (errno == EAGAIN || errno == EINTR || errno == ENOENT)
			return false;
		if (errno != ENODEV && errno != ECONNABORTED)
			log_error("cannot read the kernel's requests: %s", error_text(errno));
		stop_listening(station);
		mount_interrupt(station->mount);
		return false;
	}
	/* libfuse would run an interrupt's callback on this thread, which may not own the job. */
	if (header->opcode == FUSE_INTERRUPT) {
		jobs_interrupt(station->mount,
		               ((const struct fuse_interrupt_in *)(header + 1))->unique);
		return true;
	}
	station->unique = header->unique;
	fuse_session_process_buf(station->mount->session,
	                         &(struct fuse_buf){.mem = request, .size = (size_t)length});
	return true;
}

static void device_ready(struct watch *watch, uint32_t events)
{
	struct station *station = container_of(watch, struct station, device);

	for (int i = 0; i < REQUESTS_PER_TURN && serve_one(station); i++)
		;
}

struct start {
	struct station *station;
	int error;
};

static void start(void *context)
{
	struct start *start = context;
	struct station *station = start->station;

	current = station;
	start->error = watch_add(station->loop, &station->device, EPOLLIN | EPOLLEXCLUSIVE);
	station->listening = !start->error;
}

void station_init(struct station *station, struct mount *mount, unsigned index)
{

	station->mount = mount;
	station->lane = client_lane(mount->client, index);
	station->loop = client_lane_loop(station->lane);
	station->device = (struct watch){device_ready, fuse_session_fd(mount->session)};
	station->spare = xmalloc(buffer_size(station));
	list_init(&station->jobs);
}

int station_start(struct station *station)
{
	struct start context = {station, 0};

	loop_call(station->loop, start, &context);
	return context.error;
}

static void stop(void *context)
{
	struct station *station = context;

	stop_listening(station);
	jobs_abandon(station);
	if (station->pooled)
		pool_put(client_lane_pool(station->lane), station->pooled, buffer_size(station));
	free(station->spare);
}

void station_stop(struct station *station)
{
	loop_call(station->loop, stop, station);
}
