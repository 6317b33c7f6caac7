/* A request is read into private memory up to its first PRIVATE_PAYLOAD bytes of payload, and from
 * there on into the lane's pool, so that a large write's bytes need no second copy.
 *
 * The server can write to the pool. So the private part has room for every header and name. Only
 * three things are longer: a write's bytes and an extended attribute's value, which are the
 * server's anyway, and a batch of forgotten nodes. A false one of those can end an id early, and no
 * more: each request's id is looked up, and its node is held until the request ends. */
#include "fuse/reader.h"

#include <linux/fuse.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "fuse/follower.h"
#include "fuse/probe.h"
#include "fuse/request.h"
#include "util/log.h"

#define REQUESTS_PER_TURN 16
#define BULK_MIN (128 * KIB)
#define PRIVATE_PAYLOAD (16 * KIB)
#define WRITE_HEADERS (sizeof(struct fuse_in_header) + sizeof(struct fuse_write_in))
/* Where requests start in the private buffer, so that a write's bytes begin on a page. */
#define HEADERS_AT (POOL_UNIT - WRITE_HEADERS)

static size_t payload_max(const struct kernel_reader *reader)
{
	/* The last unit is for an extended attribute's name, beside a value of the largest size. */
	return reader->mount->io_max + POOL_UNIT;
}

const char *reader_take_payload(struct kernel_reader *reader)
{
	size_t used = ROUND_UP(reader->pooled_write, POOL_UNIT);
	char *payload = reader->pooled;

	if (!used)
		return NULL;
	memcpy(payload, reader->private + POOL_UNIT, PRIVATE_PAYLOAD);
	pool_put(client_lane_pool(reader->lane), payload + used, payload_max(reader) - used);
	reader->pooled = NULL;
	return payload;
}

/* Leaves the request whole in the private buffer, unless it sets reader->pooled_write. */
static ssize_t read_request(struct kernel_reader *reader)
{
	const struct fuse_in_header *header = (void *)(reader->private + HEADERS_AT);
	char *private_rest = reader->private + POOL_UNIT + PRIVATE_PAYLOAD;

	if (!reader->pooled)
		reader->pooled = pool_get(client_lane_pool(reader->lane), payload_max(reader));

	struct iovec parts[] = {{(void *)header, WRITE_HEADERS + PRIVATE_PAYLOAD},
	                        {reader->pooled ? reader->pooled + PRIVATE_PAYLOAD : private_rest,
	                         payload_max(reader) - PRIVATE_PAYLOAD}};
	ssize_t length = readv(reader->device.fd, parts, ARRAY_SIZE(parts));

	reader->pooled_write = 0;
	if (!reader->pooled || length <= (ssize_t)parts[0].iov_len)
		return length;
	if (header->opcode == FUSE_WRITE)
		reader->pooled_write = (size_t)length - WRITE_HEADERS;
	else
		memcpy(private_rest, parts[1].iov_base, (size_t)length - parts[0].iov_len);
	return length;
}

void reader_dispatch(struct kernel_reader *reader, struct fuse_in_header *header, size_t length)
{
	struct mount *mount = reader->mount;
	struct fuse_out_header refusal = {sizeof(refusal), -ESTALE, header->unique};
	bool needs_node = header->nodeid && header->opcode != FUSE_FORGET &&
	                  !(header->opcode == FUSE_LOOKUP && !strcmp((char *)(header + 1), "."));

	/* Not every libfuse knows these two. Each begins as an older request does. */
	reader->opcode = header->opcode;
	if (header->opcode == KERNEL_TMPFILE || header->opcode == KERNEL_STATX)
		header->opcode = header->opcode == KERNEL_STATX ? FUSE_GETATTR : FUSE_CREATE;
	reader->header = header;
	reader->node = needs_node ? node_find(mount->client, header->nodeid) : NULL;

	bool is_answered = probe_answer(reader, header);

	if (!is_answered && (reader->node || !needs_node))
		fuse_session_process_buf(mount->session,
		                         &(struct fuse_buf){.mem = header, .size = length});
	else if (!is_answered && write(reader->device.fd, &refusal, sizeof(refusal)) > 0)
		log_warning("%s: the kernel asked about a file that it had forgotten",
		            mount->directory);
	node_put(mount->client, reader->node);
}

static void stop_listening(struct kernel_reader *reader)
{
	if (reader->listening)
		watch_remove(reader->loop, &reader->device);
	reader->listening = false;
}

static int listen_to_kernel(struct kernel_reader *reader)
{
	int error = watch_add(reader->loop, &reader->device, EPOLLIN | EPOLLEXCLUSIVE);

	reader->listening = !error;
	return error;
}

static void take_turn(struct post *post)
{
	struct kernel_reader *reader = container_of(post, struct kernel_reader, turn);

	/* If the kernel is short of memory, try again: perhaps no other reader is listening. */
	if (!reader->listening && reader->is_running && !reader->is_paused &&
	    listen_to_kernel(reader))
		loop_post(reader->loop, post);
}

static size_t transfer_size(const struct fuse_in_header *header)
{
	if (header->opcode == FUSE_READ)
		return ((const struct fuse_read_in *)(header + 1))->size;
	return header->opcode == FUSE_WRITE ? header->len : 0;
}

/* A reader that is awake gets every request, so one program would keep to one lane. Instead, one
 * that gets a large transfer leaves the device to the next. A small request calls them all back. */
static void share_work(struct kernel_reader *reader, const struct fuse_in_header *header)
{
	struct mount *mount = reader->mount;
	struct kernel_reader *next =
		&mount->readers[(size_t)(reader - mount->readers + 1) % mount->reader_count];

	if (next != reader && transfer_size(header) >= BULK_MIN) {
		stop_listening(reader);
		mount->any_resting = true;
		loop_post(next->loop, &next->turn);
	} else if (mount->any_resting && atomic_exchange(&mount->any_resting, false)) {
		for (unsigned i = 0; i < mount->reader_count; i++)
			loop_post(mount->readers[i].loop, &mount->readers[i].turn);
	}
}

static bool serve_one(struct kernel_reader *reader)
{
	struct fuse_in_header *header = (void *)(reader->private + HEADERS_AT);
	ssize_t length = read_request(reader);

	if (length < 0) {
		if (errno == EAGAIN || errno == EINTR || errno == ENOENT)
			return false;
		if (errno != ENODEV && errno != ECONNABORTED)
			log_error("cannot read the kernel's requests: %s", error_text(errno));
		reader->is_running = false;
		stop_listening(reader);
		reader->mount->has_ended = true;
		sem_post(&reader->mount->woken);
		return false;
	}
	/* libfuse would run an interrupt's callback on this thread, which may not own the request.
	 */
	if (header->opcode == FUSE_INTERRUPT) {
		requests_interrupt(reader->mount,
		                   ((const struct fuse_interrupt_in *)(header + 1))->unique);
		return true;
	}
	share_work(reader, header);
	reader_dispatch(reader, header, (size_t)length);
	return reader->listening || reader->is_paused;
}

static void device_ready(struct watch *watch, uint32_t events)
{
	struct kernel_reader *reader = container_of(watch, struct kernel_reader, device);

	for (int i = 0; i < REQUESTS_PER_TURN && serve_one(reader); i++)
		;
}

void reader_set_paused(struct kernel_reader *reader, bool is_paused)
{
	reader->is_paused = is_paused;
	if (is_paused)
		stop_listening(reader);
	else
		take_turn(&reader->turn);
}

void reader_take_some(struct kernel_reader *reader)
{
	device_ready(&reader->device, EPOLLIN);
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
	reader->is_running = true;
	start->error = listen_to_kernel(reader);
	if (reader == reader->mount->readers)
		follower_start_timer(reader->mount);
}

void reader_init(struct kernel_reader *reader, struct mount *mount, unsigned index)
{
	reader->mount = mount;
	reader->turn.run = take_turn;
	reader->lane = client_lane(mount->client, index);
	reader->loop = client_lane_loop(reader->lane);
	reader->device = (struct watch){device_ready, fuse_session_fd(mount->session)};
	reader->private = aligned_alloc(POOL_UNIT, POOL_UNIT + payload_max(reader));
	REQUIRE(reader->private);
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

	reader->is_running = false;
	stop_listening(reader);
	if (reader == reader->mount->readers)
		timer_stop(reader->loop, &reader->mount->follow_timer);
	requests_abandon(reader);
	if (reader->pooled)
		pool_put(client_lane_pool(reader->lane), reader->pooled, payload_max(reader));
	free(reader->private);
}

void reader_stop(struct kernel_reader *reader)
{
	loop_call(reader->loop, stop, reader);
}
