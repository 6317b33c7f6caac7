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

static size_t buffer_size(const struct kernel_reader *reader)
{
	/* The last unit is for an extended attribute's name, beside a value of the largest size. */
	return POOL_UNIT + reader->mount->io_max + POOL_UNIT;
}

bool reader_take_payload(struct kernel_reader *reader, const void *payload, size_t length)
{
	struct pool *pool = client_lane_pool(reader->lane);
	size_t used = POOL_UNIT + ROUND_UP(length, POOL_UNIT);

	if (!reader->pooled || payload != reader->pooled + POOL_UNIT ||
	    length < PAYLOAD_WORTH_TAKING)
		return false;
	pool_put(pool, reader->pooled, POOL_UNIT);
	pool_put(pool, reader->pooled + used, buffer_size(reader) - used);
	reader->pooled = NULL;
	return true;
}

static void stop_listening(struct kernel_reader *reader)
{
	if (reader->listening)
		watch_remove(reader->loop, &reader->device);
	reader->listening = false;
}

static bool serve_one(struct kernel_reader *reader)
{
	if (!reader->pooled)
		reader->pooled = pool_get(client_lane_pool(reader->lane), buffer_size(reader));

	void *message = (reader->pooled ? reader->pooled : reader->spare) + HEADERS_AT;
	const struct fuse_in_header *header = message;
	ssize_t length = read(reader->device.fd, message, buffer_size(reader) - HEADERS_AT);

	if (length < 0) {
		if (errno == EAGAIN || errno == EINTR || errno == ENOENT)
			return false;
		if (errno != ENODEV && errno != ECONNABORTED)
			log_error("cannot read the kernel's requests: %s", error_text(errno));
		stop_listening(reader);
		sem_post(&reader->mount->ended);
		return false;
	}
	/* libfuse would run an interrupt's callback on this thread, which may not own the request.
	 */
	if (header->opcode == FUSE_INTERRUPT) {
		requests_interrupt(reader->mount,
		                   ((const struct fuse_interrupt_in *)(header + 1))->unique);
		return true;
	}
	reader->unique = header->unique;
	fuse_session_process_buf(reader->mount->session,
	                         &(struct fuse_buf){.mem = message, .size = (size_t)length});
	return true;
}

static void device_ready(struct watch *watch, uint32_t events)
{
	struct kernel_reader *reader = container_of(watch, struct kernel_reader, device);

	for (int i = 0; i < REQUESTS_PER_TURN && serve_one(reader); i++)
		;
}

struct start {
	struct kernel_reader *reader;
	int error;
};

static void start(void *context)
{
	struct start *start = context;
	struct kernel_reader *reader = start->reader;

	current_reader = reader;
	start->error = watch_add(reader->loop, &reader->device, EPOLLIN | EPOLLEXCLUSIVE);
	reader->listening = !start->error;
}

void reader_init(struct kernel_reader *reader, struct mount *mount, unsigned index)
{

	reader->mount = mount;
	reader->lane = client_lane(mount->client, index);
	reader->loop = client_lane_loop(reader->lane);
	reader->device = (struct watch){device_ready, fuse_session_fd(mount->session)};
	reader->spare = xmalloc(buffer_size(reader));
	list_init(&reader->requests);
}

int reader_start(struct kernel_reader *reader)
{
	struct start context = {reader, 0};

	loop_call(reader->loop, start, &context);
	return context.error;
}

static void stop(void *context)
{
	struct kernel_reader *reader = context;

	stop_listening(reader);
	requests_abandon(reader);
	if (reader->pooled)
		pool_put(client_lane_pool(reader->lane), reader->pooled, buffer_size(reader));
	free(reader->spare);
}

void reader_stop(struct kernel_reader *reader)
{
	loop_call(reader->loop, stop, reader);
}
