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
/* In a chunk. This many writes cost about as much as its faults. */
#define FEW_RUNS 8
/* A folio that lies within the mapping takes one fault, and any other one for each page. */
#define LARGEST_FOLIO (2 * MIB)

struct chunk {
	int fd;
	uint64_t offset;
	const char *bytes;
	const uint8_t *mask;
	size_t length;
};

/* What is mapped of the file, once a chunk has asked for that. */
struct mapping {
	bool was_tried;
	char *at; /* NULL if it failed */
	uint64_t offset, end;
	size_t size;
};

static _Thread_local sigjmp_buf *volatile after_fault;

/* The bits of the WORD_BITS bytes from a multiple of that on. */
static uint64_t mask_word(const struct chunk *chunk, size_t at)
{
	size_t left = chunk->length - at;
	uint64_t word = 0;

	if (left >= WORD_BITS) {
		memcpy(&word, chunk->mask + at / 8, sizeof(word));
		return le64toh(word);
	}
	memcpy(&word, chunk->mask + at / 8, howmany(left, 8));
	return le64toh(word) & ((UINT64_C(1) << left) - 1);
}

/* The first byte from `at` on that is changed, or that is not. Otherwise the length. */
static size_t find_next(const struct chunk *chunk, size_t at, bool changed)
{
	for (; at < chunk->length; at += WORD_BITS - at % WORD_BITS) {
		uint64_t word = mask_word(chunk, at - at % WORD_BITS);
		uint64_t found = (changed ? word : ~word) >> at % WORD_BITS;

		if (found)
			return at + (size_t)__builtin_ctzll(found);
	}
	return chunk->length;
}

static bool has_many_runs(const struct chunk *chunk)
{
	size_t at = find_next(chunk, 0, true);

	for (int i = 0; i < FEW_RUNS; i++)
		at = find_next(chunk, find_next(chunk, at, false), true);
	return at < chunk->length;
}

static int write_range(const struct chunk *chunk, size_t at, size_t end)
{
	while (at < end) {
		int wrote = checked(pwrite(chunk->fd, chunk->bytes + at, end - at,
		                           (off_t)(chunk->offset + at)));

		if (wrote <= 0)
			return wrote ? wrote : -EIO;
		at += (size_t)wrote;
	}
	return 0;
}

static int write_runs(const struct chunk *chunk)
{
	int error = 0;

	for (size_t at, end = 0; !error && (at = find_next(chunk, end, true)) < chunk->length;) {
		end = find_next(chunk, at, false);
		error = write_range(chunk, at, end);
	}
	return error;
}

static void store_changed(const struct chunk *chunk, char *to)
{
	for (size_t at = 0; at < chunk->length; at += WORD_BITS) {
		uint64_t word = mask_word(chunk, at);

		if (word == UINT64_MAX) {
			memcpy(to + at, chunk->bytes + at, WORD_BITS);
			continue;
		}
		for (; word; word &= word - 1) {
			size_t byte = at + (size_t)__builtin_ctzll(word);

			to[byte] = chunk->bytes[byte];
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
static bool try_storing(const struct chunk *chunk, char *to)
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
	store_changed(chunk, to);
	after_fault = NULL;
	return true;
}

static void map(struct mapping *mapping, const struct chunk *first)
{
	struct stat stat;

	mapping->was_tried = true;
	if (fstat(first->fd, &stat))
		return;
	mapping->offset = first->offset - first->offset % LARGEST_FOLIO;
	mapping->size = ROUND_UP(mapping->end - mapping->offset, LARGEST_FOLIO);
	/* A store past the end would be lost. */
	mapping->end = MIN(mapping->end, (uint64_t)stat.st_size);

	void *at = mmap(NULL, mapping->size, PROT_READ | PROT_WRITE, MAP_SHARED, first->fd,
	                (off_t)mapping->offset);

	mapping->at = at == MAP_FAILED ? NULL : at;
}

static bool store_through(struct mapping *mapping, const struct chunk *chunk)
{
	if (!mapping->was_tried)
		map(mapping, chunk);
	if (!mapping->at || chunk->offset + chunk->length > mapping->end)
		return false;

	char *to = mapping->at + (chunk->offset - mapping->offset);
	size_t skip = chunk->offset % (size_t)getpagesize();

	madvise(to - skip, skip + chunk->length, MADV_POPULATE_WRITE);
	return try_storing(chunk, to);
}

/* It ends with its last changed byte. */
static struct chunk chunk_at(int fd, uint64_t offset, const char *bytes, size_t length)
{
	const uint8_t *mask = (const uint8_t *)bytes + length;

	while (length && isclr(mask, length - 1))
		length -= mask[(length - 1) / 8] ? 1 : (length - 1) % 8 + 1;
	return (struct chunk){fd, offset, bytes, mask, length};
}

int merge_into_file(int fd, uint64_t offset, struct span chunks)
{
	size_t length = merge_length(chunks);
	struct mapping mapping = {.end = offset + length};
	int error = 0;

	for (size_t at = 0; !error && at < length; at += MERGE_CHUNK_SIZE) {
		struct chunk chunk = chunk_at(fd, offset + at, chunks.at + at + at / 8,
		                              MIN(length - at, MERGE_CHUNK_SIZE));
		struct chunk stored = chunk;

		/* A store tells nobody who watches the file, so the last byte is written. */
		stored.length -= chunk.length && length - at <= MERGE_CHUNK_SIZE;
		/* Where the mapping fails, writes say why. */
		if (has_many_runs(&chunk) && store_through(&mapping, &stored))
			error = write_range(&chunk, stored.length, chunk.length);
		else
			error = write_runs(&chunk);
	}
	if (mapping.at)
		munmap(mapping.at, mapping.size);
	return error;
}
