/* The mount's side of a row on the large file uses direct I/O, with as many calls in flight as the
 * ring's, so that neither is served from this machine's cache. */
#include "cli/bench/workloads.h"

#include <fcntl.h>
#include <linux/aio_abi.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/hash.h"

#define LARGE_FILE "large"
#define SMALL_SIZE (4 * KIB)
#define SMALL_FILES_MAX 20000
#define STREAM_DEPTH (WORKLOAD_BUFFER_SIZE / MIB)

/* Calls of one size, `depth` at a time. */
struct pattern {
	enum {
		READ_LARGE,
		WRITE_LARGE,
		READ_SMALL
	} kind;
	size_t size;
	unsigned depth;
	bool is_random;
	uint64_t count_max;
};

struct run {
	struct bench *bench;
	struct pattern pattern;
	int fd, attached;
	aio_context_t aio;
	uint64_t started;
};

struct name {
	char text[16];
};

static struct name small_name(uint64_t number)
{
	struct name name;

	snprintf(name.text, sizeof(name.text), "%u", (unsigned)number);
	return name;
}

static bool goes_on(const struct bench *bench, uint64_t began_ns)
{
	return !*bench->interrupted && monotonic_ns() - began_ns < bench->time_ns;
}

static int start_call(struct run *run, uint64_t slot)
{
	const struct pattern *pattern = &run->pattern;
	struct bench *bench = run->bench;
	char *data = bench->buffer + slot * pattern->size;
	uint64_t number = run->started++, block = pattern->is_random ? hash_number(number) : number;
	uint64_t offset =
		(pattern->kind == READ_LARGE ? block % (bench->size / pattern->size) : block) *
		pattern->size;

	if (pattern->kind == READ_SMALL)
		return plaitfs_ring_read_file(bench->ring, run->attached, small_name(number).text,
		                              data, pattern->size, slot);
	if (bench->ring && pattern->kind == READ_LARGE)
		return plaitfs_ring_read(bench->ring, run->attached, data, pattern->size, offset,
		                         slot);
	if (bench->ring)
		return plaitfs_ring_write(bench->ring, run->attached, data, pattern->size, offset,
		                          slot);

	struct iocb call = {.aio_data = slot,
	                    .aio_lio_opcode =
	                            pattern->kind == READ_LARGE ? IOCB_CMD_PREAD : IOCB_CMD_PWRITE,
	                    .aio_fildes = (uint32_t)run->fd,
	                    .aio_buf = (uintptr_t)data,
	                    .aio_nbytes = pattern->size,
	                    .aio_offset = (int64_t)offset};

	return syscall(SYS_io_submit, run->aio, 1L, &(struct iocb *){&call}) < 0 ? -errno : 0;
}

static int await_calls(struct run *run, struct plaitfs_done done[WORKLOAD_DEPTH_MAX])
{
	struct io_event events[WORKLOAD_DEPTH_MAX];

	if (run->bench->ring)
		return plaitfs_ring_wait(run->bench->ring, done, WORKLOAD_DEPTH_MAX, 1, -1);

	long count =
		syscall(SYS_io_getevents, run->aio, 1L, (long)WORKLOAD_DEPTH_MAX, events, NULL);

	for (long i = 0; i < count; i++)
		done[i] = (struct plaitfs_done){events[i].data, events[i].res};
	return count < 0 ? -errno : (int)count;
}

/* Returns the number of calls. */
static int64_t keep_busy(struct run *run)
{
	struct plaitfs_done done[WORKLOAD_DEPTH_MAX];
	uint64_t began_ns = monotonic_ns(), ended = 0;
	int error = 0;

	while (!error && run->started < MIN(run->pattern.depth, run->pattern.count_max))
		error = start_call(run, run->started);
	while (!error && ended < run->started) {
		int count = await_calls(run, done);
		bool more = goes_on(run->bench, began_ns);

		error = count == -EINTR && !*run->bench->interrupted ? 0 : MIN(count, 0);
		for (int i = 0; i < count && !error; i++, ended++) {
			if (done[i].result != (int64_t)run->pattern.size)
				error = done[i].result < 0                 ? (int)done[i].result
				        : run->pattern.kind == WRITE_LARGE ? -ENOSPC
				                                           : -EIO;
			else if (more && run->started < run->pattern.count_max)
				error = start_call(run, done[i].tag);
		}
	}
	return error ? error : (int64_t)ended;
}

static int64_t run_pattern(struct bench *bench, struct pattern pattern)
{
	int flags = pattern.kind == WRITE_LARGE ? O_WRONLY | O_CREAT : O_RDONLY;
	struct run run = {bench, pattern, bench->directory, 0, 0, 0};
	int64_t result;

	if (pattern.kind != READ_SMALL)
		run.fd = openat(bench->directory, LARGE_FILE, flags | O_DIRECT | O_CLOEXEC, 0600);
	if (run.fd < 0)
		return -errno;
	/* The kernel makes direct writes that extend a file one at a time. */
	if (pattern.kind == WRITE_LARGE && ftruncate(run.fd, (off_t)bench->size_max))
		result = -errno;
	else if (bench->ring)
		result = run.attached = plaitfs_ring_attach(bench->ring, run.fd);
	else
		result = syscall(SYS_io_setup, pattern.depth, &run.aio) ? -errno : 0;
	if (result >= 0)
		result = keep_busy(&run);
	if (bench->ring)
		plaitfs_ring_detach(bench->ring, run.attached);
	else
		syscall(SYS_io_destroy, run.aio);
	if (run.fd != bench->directory && close(run.fd) && result >= 0)
		result = -errno;
	return result;
}

static int64_t in_bytes(int64_t mebibytes)
{
	return mebibytes < 0 ? mebibytes : mebibytes * (int64_t)MIB;
}

static int64_t write_stream(struct bench *bench)
{
	int64_t bytes =
		in_bytes(run_pattern(bench, (struct pattern){WRITE_LARGE, MIB, STREAM_DEPTH, false,
	                                                     bench->size_max / MIB}));

	bench->size = (uint64_t)MAX(bytes, 0);
	return bytes;
}

static int64_t read_stream(struct bench *bench)
{
	return in_bytes(run_pattern(
		bench, (struct pattern){READ_LARGE, MIB, STREAM_DEPTH, false, UINT64_MAX}));
}

static int64_t read_one_at_a_time(struct bench *bench)
{
	return run_pattern(bench, (struct pattern){READ_LARGE, SMALL_SIZE, 1, true, UINT64_MAX});
}

static int64_t read_many_at_a_time(struct bench *bench)
{
	return run_pattern(bench, (struct pattern){READ_LARGE, SMALL_SIZE, WORKLOAD_DEPTH_MAX, true,
	                                           UINT64_MAX});
}

static int use_small_file(const struct bench *bench, unsigned number, int flags)
{
	int fd = openat(bench->directory, small_name(number).text, flags | O_CLOEXEC, 0600);

	if (fd < 0)
		return -errno;

	ssize_t moved = (flags & O_CREAT) ? write(fd, bench->buffer, SMALL_SIZE)
	                                  : read(fd, bench->buffer, SMALL_SIZE);
	int error = moved < 0 ? -errno : moved == SMALL_SIZE ? 0 : -EIO;

	return close(fd) && !error ? -errno : error;
}

static int64_t make_files(struct bench *bench)
{
	uint64_t began_ns = monotonic_ns();
	int error;

	do
		error = use_small_file(bench, bench->file_count++, O_WRONLY | O_CREAT);
	while (!error && bench->file_count < SMALL_FILES_MAX && goes_on(bench, began_ns));
	return error ? error : (int64_t)bench->file_count;
}

static int64_t read_files(struct bench *bench)
{
	uint64_t began_ns = monotonic_ns();
	unsigned count = 0;
	int error;

	if (bench->ring)
		return run_pattern(bench,
		                   (struct pattern){READ_SMALL, SMALL_SIZE, WORKLOAD_DEPTH_MAX,
		                                    false, bench->file_count});
	do
		error = use_small_file(bench, count++, O_RDONLY);
	while (!error && count < bench->file_count && goes_on(bench, began_ns));
	return error ? error : (int64_t)count;
}

const struct workload workloads[] = {
	{"write", "1 MiB writes, 8 at a time", true, true, write_stream},
	{"read", "1 MiB reads, 8 at a time", true, true, read_stream},
	{"random_read_1", "4 KiB random reads, 1 at a time", false, true, read_one_at_a_time},
	{"random_read_32", "4 KiB random reads, 32 at a time", false, true, read_many_at_a_time},
	{"create_files", "4 KiB files, created", false, false, make_files},
	{"read_files", "4 KiB files, read (ring: 32 at a time)", false, true, read_files},
	{0},
};

static int remove_if_there(const struct bench *bench, const char *name)
{
	return unlinkat(bench->directory, name, 0) && errno != ENOENT ? -errno : 0;
}

int workloads_clean_up(const struct bench *bench)
{
	int error = remove_if_there(bench, LARGE_FILE);

	for (unsigned number = 0; !error && number < bench->file_count; number++)
		error = remove_if_there(bench, small_name(number).text);
	return error;
}
