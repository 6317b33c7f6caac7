/* Each run of changed bytes is one pwrite. But numbers that replace zeros make hundreds of runs in
 * a page, so many runs are stored through a mapping. */
#include "server/fs/merge.h"

#include <endian.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "server/fs/fd.h"

#define WORD_BITS 64
/* This many writes cost about as much as a mapping. */
#define FEW_RUNS 8

struct merge {
	int fd;
	uint64_t offset;
	const char *bytes;
	const uint8_t *mask;
	size_t length;
};

static _Thread_local sigjmp_buf *volatile after_fault;

/* The bits of the WORD_BITS bytes from a multiple of that on. */
static uint64_t mask_word(const struct merge *merge, size_t at)
{
	size_t left = merge->length - at;
	uint64_t word = 0;

	if (left >= WORD_BITS) {
		memcpy(&word, merge->mask + at / 8, sizeof(word));
		return le64toh(word);
	}
	memcpy(&word, merge->mask + at / 8, howmany(left, 8));
	return le64toh(word) & ((UINT64_C(1) << left) - 1);
}

/* The first byte from `at` on that is changed, or that is not. Otherwise the length. */
static size_t find_next(const struct merge *merge, size_t at, bool changed)
{
	for (; at < merge->length; at += WORD_BITS - at % WORD_BITS) {
		uint64_t word = mask_word(merge, at - at % WORD_BITS);
		uint64_t found = (changed ? word : ~word) >> at % WORD_BITS;

		if (found)
			return at + (size_t)__builtin_ctzll(found);
	}
	return merge->length;
}

static bool has_many_runs(const struct merge *merge)
{
	size_t at = find_next(merge, 0, true);

	for (int i = 0; i < FEW_RUNS; i++)
		at = find_next(merge, find_next(merge, at, false), true);
	return at < merge->length;
}

static int write_range(const struct merge *merge, size_t at, size_t end)
{
	while (at < end) {
		int wrote = checked(pwrite(merge->fd, merge->bytes + at, end - at,
		                           (off_t)(merge->offset + at)));

		if (wrote <= 0)
			return wrote ? wrote : -EIO;
		at += (size_t)wrote;
	}
	return 0;
}

static int write_runs(const struct merge *merge)
{
	int error = 0;

	for (size_t at, end = 0; !error && (at = find_next(merge, end, true)) < merge->length;) {
		end = find_next(merge, at, false);
		error = write_range(merge, at, end);
	}
	return error;
}

static void store_changed(const struct merge *merge, char *to)
{
	for (size_t at = 0; at < merge->length; at += WORD_BITS) {
		uint64_t word = mask_word(merge, at);

		if (word == UINT64_MAX) {
			memcpy(to + at, merge->bytes + at, WORD_BITS);
			continue;
		}
		for (; word; word &= word - 1) {
			size_t byte = at + (size_t)__builtin_ctzll(word);

			to[byte] = merge->bytes[byte];
		}
	}
}

static void handle_fault(int number)
{
	if (after_fault)
		siglongjmp(*after_fault, 1);
	signal(number, SIG_DFL);
	raise(number);
}

static void catch_faults(void)
{
	sigaction(SIGBUS, &(struct sigaction){.sa_handler = handle_fault, .sa_flags = SA_NODEFER},
	          NULL);
}

/* A store gets SIGBUS if the disk is full or fails, or the file has been cut short. */
static bool try_storing(const struct merge *merge, char *to)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	sigjmp_buf back;
	sigset_t faults;

	pthread_once(&once, catch_faults);
	sigemptyset(&faults);
	sigaddset(&faults, SIGBUS);
	pthread_sigmask(SIG_UNBLOCK, &faults, NULL);
	if (sigsetjmp(back, 0)) {
		after_fault = NULL;
		return false;
	}
	after_fault = &back;
	store_changed(merge, to);
	after_fault = NULL;
	return true;
}

/* A store past the end would be lost. */
static bool file_reaches(int fd, uint64_t end)
{
	struct stat stat;

	return !fstat(fd, &stat) && (uint64_t)stat.st_size >= end;
}

static bool store_through_mapping(const struct merge *merge)
{
	size_t skip = merge->offset % (size_t)getpagesize(), size = skip + merge->length;
	char *mapping = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, merge->fd,
	                     (off_t)(merge->offset - skip));

	if (mapping == MAP_FAILED)
		return false;
	madvise(mapping, size, MADV_POPULATE_WRITE);

	bool is_stored = try_storing(merge, mapping + skip);

	munmap(mapping, size);
	return is_stored;
}

int merge_into_file(int fd, uint64_t offset, const char *bytes, const uint8_t *mask, size_t length)
{
	while (length && isclr(mask, length - 1))
		length -= mask[(length - 1) / 8] ? 1 : (length - 1) % 8 + 1;

	struct merge merge = {fd, offset, bytes, mask, length}, all_but_last = merge;

	all_but_last.length--;
	/* Where the mapping fails, writes say why. */
	if (!has_many_runs(&merge) || !file_reaches(fd, offset + length) ||
	    !store_through_mapping(&all_but_last))
		return write_runs(&merge);
	/* Unlike a store, a write tells those who watch the file. */
	return write_range(&merge, length - 1, length);
}
