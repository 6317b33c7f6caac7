/* Living within RLIMIT_MEMLOCK, against which every registration counts, even of the same pages.
 * Half of the limit is for the pools. The other half is for links, whose windows shrink as it is
 * used up. Regions may take half of that. */
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "net/rdma/internal.h"

#define LIMIT_MIN MIB
/* A device's queues are locked memory too. These are the most that drivers take for an entry. */
#define SEND_ENTRY_SIZE 512u
#define RECEIVE_ENTRY_SIZE 64u
#define COMPLETION_ENTRY_SIZE 128u
#define INITIAL_USER_NAMESPACE_INODE 0xeffffffdu
#define LIMIT_TEXT "the locked-memory limit (RLIMIT_MEMLOCK) is %zu KiB"
#define LIMIT_CURE "raise it with ulimit -l, or LimitMEMLOCK=infinity under systemd"

static atomic_size_t link_bytes, region_bytes;

/* The capability counts only outside user namespaces. */
static bool may_lock_anything(void)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
	struct stat users;

	return syscall(SYS_capget, &header, sets) == 0 && sets[0].effective & BIT(CAP_IPC_LOCK) &&
	       (stat("/proc/self/ns/user", &users) || users.st_ino == INITIAL_USER_NAMESPACE_INODE);
}

size_t transport_rdma_lock_limit(void)
{
	struct rlimit limit;

	if (may_lock_anything() || getrlimit(RLIMIT_MEMLOCK, &limit))
		return SIZE_MAX;
	if (limit.rlim_cur < limit.rlim_max &&
	    setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){limit.rlim_max, limit.rlim_max}) == 0)
		limit.rlim_cur = limit.rlim_max;
	return (size_t)MIN(limit.rlim_cur, SIZE_MAX);
}

/* The server registers its pool with each device, and a client with each path. */
static unsigned expected_registrations(unsigned devices)
{
	return MAX(devices, 2);
}

size_t transport_rdma_pool_size(size_t wanted, size_t least, unsigned pool_count, unsigned paths,
                                unsigned extra_registrations)
{
	size_t limit = transport_rdma_lock_limit(),
	       devices = limit == SIZE_MAX ? 0 : rdma_device_count();

	if (!devices)
		return wanted;

	size_t share = limit / 2 / pool_count,
	       size = share / (MAX(expected_registrations(devices), paths) + extra_registrations);

	/* Seldom is every device in use, so the least is worth trying if one can have it. */
	if (size < least)
		return share / (1 + extra_registrations) >= least ? least : wanted;
	return MIN(wanted, MAX(least, size / NET_TRANSFER_MIN * NET_TRANSFER_MIN));
}

bool transport_rdma_pin(size_t size, size_t *bytes)
{
	size_t limit = transport_rdma_lock_limit();
	size_t overlaps = size / REGION_PIECE_SIZE * NET_TRANSFER_MAX;
	unsigned devices = limit == SIZE_MAX ? 0 : rdma_device_count();

	*bytes = limit == SIZE_MAX
	                 ? 0
	                 : (ROUND_UP(size, POOL_UNIT) + overlaps) * expected_registrations(devices);
	if (atomic_fetch_add(&region_bytes, *bytes) + *bytes <= limit / 4)
		return true;
	region_bytes -= *bytes;
	*bytes = 0;
	return false;
}

void transport_rdma_unpin(size_t bytes)
{
	region_bytes -= bytes;
}

static void size_queue(struct rdma_queue *queue, unsigned window, bool is_staged)
{
	queue->depth = MAX(4 * window, 32);
	queue->ring_size = (size_t)window / 2 * NET_MESSAGE_MAX;
	queue->staging_slots = is_staged ? window / 2 : 0;
	/* A buffer for each receive, and one by which a message may overhang the ring's end. */
	queue->memory_size = (size_t)(window + 1) * NET_MESSAGE_MAX + queue->ring_size +
	                     (size_t)queue->staging_slots * STAGING_SLOT_SIZE;
	queue->locked_size = queue->memory_size + (size_t)queue->depth * SEND_ENTRY_SIZE +
	                     ROUND_UP(window * RECEIVE_ENTRY_SIZE, POOL_UNIT) +
	                     ROUND_UP((queue->depth + window) * COMPLETION_ENTRY_SIZE, POOL_UNIT);
}

unsigned rdma_window_get(struct rdma_queue *queue, bool is_staged)
{
	size_t budget = transport_rdma_lock_limit() / 2, used = link_bytes + region_bytes;
	size_t share = (budget - MIN(used, budget)) / 8;
	unsigned window = 2 * RDMA_WINDOW_DEFAULT;

	do
		size_queue(queue, window /= 2, is_staged);
	while (window > LINK_WINDOW_MIN && queue->locked_size > share);
	link_bytes += queue->locked_size;
	return window;
}

void rdma_window_put(struct rdma_queue *queue)
{
	link_bytes -= queue->locked_size;
}

int rdma_memory_check(struct failure *failure)
{
	size_t limit = transport_rdma_lock_limit();

	if (limit >= LIMIT_MIN)
		return 0;
	return fail(failure, -ENOMEM, LIMIT_TEXT ", too low for RDMA; " LIMIT_CURE, limit / KIB);
}

int rdma_fail_on(struct ibv_context *verbs, const char *what, int error, struct failure *failure)
{
	const char *device = ibv_get_device_name(verbs->device);
	size_t limit = transport_rdma_lock_limit();

	if ((error == -ENOMEM || error == -EPERM) && limit != SIZE_MAX)
		return fail(failure, -ENOMEM, "cannot %s on %s: " LIMIT_TEXT "; " LIMIT_CURE, what,
		            device, limit / KIB);
	return fail(failure, -EAGAIN, "cannot %s on %s: %s", what, device,
	            error_text(error ? error : EIO));
}
