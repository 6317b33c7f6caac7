/* Any bytes at any moment in a ring's shared memory. The mount's side of the ring is the real one,
 * and the linker sends its calls on the client to the mocks here. They end in any order and way.
 * An input is a run of steps: see take_step(). */
#include <stdlib.h>
#include <unistd.h>

#include "client/client.h"
#include "client/ops/io.h"
#include "fuzz/fuzz.h"
#include "ring/ring.h"

#define DEPTH 5
#define BUFFER_SIZE 1000
#define IO_MAX 300

static struct list started;
static unsigned references;
static bool has_ended;
static char *buffer;

static struct call *start_call(const struct requester *from)
{
	struct call *call = xcalloc(1, sizeof(*call));

	call->done = from->done;
	call->context = from->context;
	if (from->call)
		*from->call = call;
	list_append(&started, &call->lane_link);
	return call;
}

MOCK(void, call_cancel, struct call *call)
{
	call->is_cancelled = true;
}

static void take_bytes(const struct requester *from, enum op op, uint64_t offset,
                       struct io_bytes bytes)
{
	struct call *call = start_call(from);

	REQUIRE(bytes.at >= buffer && bytes.length <= IO_MAX &&
	        bytes.at + bytes.length <= buffer + BUFFER_SIZE);
	REQUIRE(offset <= INT64_MAX - bytes.length);
	call->request.op = op;
	call->request.length = bytes.length;
}

MOCK(void, client_read, const struct requester *from, struct file *file, uint64_t offset,
     struct io_bytes into, enum read_route route)
{
	REQUIRE(file->access & OPEN_READ);
	take_bytes(from, OP_READ, offset, into);
}

MOCK(void, client_write, const struct requester *from, struct file *file, uint64_t offset,
     struct io_bytes bytes, enum write_route route, uint32_t flags)
{
	REQUIRE(file->access & OPEN_WRITE);
	take_bytes(from, OP_WRITE, offset, bytes);
}

MOCK(void, client_read_file, const struct requester *from, struct node *directory, const char *path,
     uint64_t offset, struct io_bytes into, uint32_t flags)
{
	REQUIRE(directory && strlen(path) < RING_PATH_MAX);
	take_bytes(from, OP_READ_FILE, offset, into);
}

static void end_wait(struct call *call)
{
	struct cache_wait *wait = call->context;

	wait->done(wait);
}

MOCK(bool, client_write_back_pages, struct cache_wait *wait, struct node *node)
{
	return node && start_call(&(struct requester){.done = end_wait, .context = wait});
}

MOCK(void, client_expect_write, struct turn *turn, struct client_lane *lane, struct file *file)
{
	references++;
	turn->writer = file;
}

MOCK(void, order_leave, struct turn *turn)
{
	references -= turn->writer != NULL;
	turn->writer = NULL;
}

MOCK(void, file_put, struct client_lane *lane, struct file *file)
{
	references -= file != NULL;
}

MOCK(void, node_put, struct client *client, struct node *node)
{
	references -= node != NULL;
}

MOCK(size_t, client_io_max, struct client *client)
{
	return IO_MAX;
}

MOCK(void, lane_forget_region, struct lane *lane, struct region *region, struct fence *fence)
{
	list_for_each(call, &started, struct call, lane_link)
		REQUIRE(!call->request.op);
	fence->done(fence);
}

MOCK(void, workers_submit, struct workers *workers, struct work *work)
{
	loop_post(work->loop, &work->done);
}

static void end_call(bool is_newest, uint8_t how)
{
	static char bytes[IO_MAX];
	struct call *call =
		container_of(is_newest ? started.previous : started.next, struct call, lane_link);

	if (list_is_empty(&started))
		return;
	list_remove(&call->lane_link);
	call->error = call->is_cancelled ? -EINTR : how == 1 ? -EIO : 0;
	call->reply.length = how > 2 ? MIN(how, call->request.length) : call->request.length;
	call->reply.data = span_of(bytes, call->reply.length);
	if (call->request.op == OP_READ_FILE)
		call->reply.stamp = how;
	call->done(call);
	free(call);
}

static void attach(struct ring *ring, uint8_t kind)
{
	static struct node directory, mappable;
	static struct file files[] = {{.access = OPEN_READ},
	                              {.access = OPEN_WRITE},
	                              {.access = OPEN_READ | OPEN_WRITE, .node = &mappable}};
	struct attachment *attachment =
		attachment_new(kind % 4 < 3 ? &files[kind % 4] : NULL,
	                       kind % 4 < 3 ? NULL : &directory, 1, &(struct caller){0});

	references++;
	attachment->flags = kind & 4 ? WRITE_APPEND : 0;
	if (ring_attach(ring, attachment) < 0)
		attachment_put(ring->jobs.lane, attachment);
}

static void queue_call(struct ring *ring, struct reader *input)
{
	struct ring_call *calls = (void *)(ring->shared.memory + ring->shared.layout.calls);
	struct ring_call *call =
		&calls[ring->header->calls_queued++ % ring->shared.layout.capacity];

	call->op = read_u8(input);
	call->file = read_u8(input);
	call->at = read_u16(input);
	call->length = read_u16(input);
}

static void take_step(struct ring *ring, struct reader *input)
{
	uint8_t step = read_u8(input) % 6;

	if (step == 0) {
		size_t at = read_u16(input) % ring->shared.layout.buffer;

		ring->shared.memory[at] = (char)read_u8(input);
	} else if (step == 1) {
		queue_call(ring, input);
	} else if (step == 2) {
		loop_step(ring->jobs.lane->loop);
	} else if (step == 3) {
		attach(ring, read_u8(input));
	} else {
		end_call(step == 5, read_u8(input));
	}
}

static void note_end(struct ring *ring)
{
	REQUIRE(!has_ended);
	has_ended = true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct client_lane lane;
	static int bell[2];
	struct reader input = reader_of(data, size);
	struct ring *ring = xcalloc(1, sizeof(*ring));
	struct ring_stats stats = {0};

	if (!lane.loop)
		REQUIRE(!loop_new(&lane.loop) && !pipe(bell));
	list_init(&started);
	has_ended = false;
	ring->shared = (struct shared_parts){.layout = ring_layout_of(DEPTH, BUFFER_SIZE),
	                                     .bell = bell[0]};
	/* Apart, so that the sanitizer sees an overrun of either. */
	ring->shared.memory = memset(aligned_alloc(64, ring->shared.layout.buffer), 0,
	                             ring->shared.layout.buffer);
	buffer = xmalloc(BUFFER_SIZE);
	ring->depth = DEPTH;
	ring->ended = note_end;
	ring->jobs = (struct jobs){.lane = &lane, .may_pin = true, .stats = &stats};
	region_init(&ring->jobs.buffer, buffer, BUFFER_SIZE);
	REQUIRE(!ring_open(ring));
	while (input.left && !input.failed && ring->is_open) {
		take_step(ring, &input);
		REQUIRE(ring->jobs.count <= DEPTH && ring->taken - ring->given == ring->jobs.count);
	}
	ring_close(ring);
	while (loop_step(lane.loop) || !list_is_empty(&started))
		end_call(false, 0);
	REQUIRE(has_ended && !references);
	free(ring->shared.memory);
	free(buffer);
	free(ring);
	return 0;
}
