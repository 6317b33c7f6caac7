/* Queueing calls and collecting their results. */
#include <errno.h>
#include <linux/futex.h>
#include <poll.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "lib/internal.h"

#define NS_PER_MS INT64_C(1000000)
/* A futex cannot tell that the mount has died, so a wait looks this often. */
#define CHECK_NS (100 * NS_PER_MS)

static uint32_t least(uint32_t a, uint32_t b)
{
	return a < b ? a : b;
}

static int queue(struct plaitfs_ring *ring, struct ring_call call, const void *data,
                 const char *path)
{
	size_t index = ring->queued % ring->layout.capacity;

	if (ring->is_inherited)
		return -ECHILD;
	if (ring->queued - ring->taken >= ring->depth)
		return -EAGAIN;
	/* The mount checks all the rest, but may have yet to hear of a detach. */
	if (call.file >= 0 && call.file < RING_FILES_MAX && !ring->attached[call.file])
		call.file = -1;
	call.at = (uintptr_t)data - (uintptr_t)plaitfs_ring_buffer(ring);
	if (path) {
		call.path_length = (uint16_t)strnlen(path, RING_PATH_MAX);
		memcpy(ring->memory + ring->layout.paths + index * RING_PATH_MAX, path,
		       call.path_length);
	}
	((struct ring_call *)(ring->memory + ring->layout.calls))[index] = call;
	ring->may_be_writing |= call.op == RING_WRITE;
	ring->queued++;
	return 0;
}

int plaitfs_ring_read(struct plaitfs_ring *ring, int file, void *into, size_t length,
                      uint64_t offset, uint64_t tag)
{
	return queue(ring, (struct ring_call){tag, offset, 0, length, file, RING_READ, 0}, into,
	             NULL);
}

int plaitfs_ring_write(struct plaitfs_ring *ring, int file, const void *from, size_t length,
                       uint64_t offset, uint64_t tag)
{
	return queue(ring, (struct ring_call){tag, offset, 0, length, file, RING_WRITE, 0}, from,
	             NULL);
}

int plaitfs_ring_read_file(struct plaitfs_ring *ring, int directory, const char *relative_path,
                           void *into, size_t length, uint64_t tag)
{
	return queue(ring, (struct ring_call){tag, 0, 0, length, directory, RING_READ_FILE, 0},
	             into, relative_path);
}

void plaitfs_submit(struct plaitfs_ring *ring, bool must_look)
{
	struct ring_header *header = ring->header;
	char old[4096];

	if (!must_look && ring->submitted == ring->queued)
		return;
	header->calls_queued = ring->submitted = ring->queued;
	/* The mount never reads the pipe, so we make room in it. */
	if (header->wants_bell && atomic_exchange(&header->wants_bell, 0))
		while (write(ring->bell[1], "", 1) < 0 && read(ring->bell[0], old, sizeof(old)) > 0)
			;
}

static uint32_t results_waiting(const struct plaitfs_ring *ring)
{
	return least(ring->header->results_given - ring->taken, ring->queued - ring->taken);
}

static int64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (int64_t)now.tv_sec * 1000 * NS_PER_MS + now.tv_nsec;
}

/* Returns whether there is a byte to read. */
static bool poll_signal(struct plaitfs_ring *ring, int timeout_ms)
{
	struct pollfd pipe = {.fd = ring->signal, .events = POLLIN};

	while (poll(&pipe, 1, timeout_ms) < 0 && errno == EINTR)
		;
	ring->has_ended |= (pipe.revents & ~POLLIN) != 0;
	return pipe.revents & POLLIN;
}

/* Returns 0 once there are that many, or after the timeout. */
static int await_results(struct plaitfs_ring *ring, uint32_t count, int timeout_ms)
{
	_Atomic uint32_t *wanted = &ring->header->wants_results;
	int64_t now = now_ns(),
		deadline = timeout_ms < 0 ? INT64_MAX : now + timeout_ms * NS_PER_MS;

	for (;; now = now_ns()) {
		/* Whoever polls the descriptor may have come here because it hung up. */
		if (now - ring->checked_ns >= CHECK_NS || ring->awaits_signal) {
			ring->checked_ns = now;
			poll_signal(ring, 0);
		}
		if (ring->has_ended)
			return -ENOTCONN;
		if (now >= deadline || !count)
			return 0;

		struct timespec nap = {.tv_nsec = deadline - now < CHECK_NS ? deadline - now
		                                                            : CHECK_NS};

		*wanted = count;

		bool was_interrupted = results_waiting(ring) < count &&
		                       syscall(SYS_futex, wanted, FUTEX_WAIT, count, &nap) &&
		                       errno == EINTR;

		*wanted = 0;
		if (was_interrupted || results_waiting(ring) >= count)
			return was_interrupted ? -EINTR : 0;
	}
}

/* The mount writes one byte each time that it clears `wants_signal`. */
static void ask_for_signal(struct plaitfs_ring *ring)
{
	struct ring_header *header = ring->header;
	char byte;

	if (ring->awaits_signal && !atomic_exchange(&header->wants_signal, 0) &&
	    poll_signal(ring, -1) && read(ring->signal, &byte, 1) < 0)
		ring->has_ended = true;
	ring->awaits_signal = true;
	header->wants_signal = 1;
	if (results_waiting(ring))
		plaitfs_submit(ring, true);
}

int plaitfs_ring_wait(struct plaitfs_ring *ring, struct plaitfs_done *done, unsigned capacity,
                      unsigned at_least, int timeout_ms)
{
	const struct plaitfs_done *results = (void *)(ring->memory + ring->layout.results);
	uint32_t wanted = least(least(at_least, capacity), ring->queued - ring->taken);
	int error = 0;

	if (ring->is_inherited)
		return -ECHILD;
	plaitfs_submit(ring, false);
	if (results_waiting(ring) < (wanted ? wanted : 1))
		error = await_results(ring, wanted, timeout_ms);

	uint32_t count = least(results_waiting(ring), capacity);

	for (uint32_t i = 0; i < count; i++)
		done[i] = results[ring->taken++ % ring->layout.capacity];
	ring->header->results_taken = ring->taken;
	ring->may_be_writing &= ring->taken != ring->queued;
	if (ring->awaits_signal && !results_waiting(ring))
		ask_for_signal(ring);
	return count ? (int)count : error;
}

int plaitfs_ring_fd(struct plaitfs_ring *ring)
{
	if (ring->is_inherited)
		return -ECHILD;
	if (!ring->awaits_signal) {
		ask_for_signal(ring);
		if (results_waiting(ring))
			poll_signal(ring, -1);
	}
	return ring->signal;
}
