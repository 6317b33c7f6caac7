#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "server/fs/merge.h"
#include "unit/unit.h"
#include "util/hash.h"

#define LENGTH_MAX (3 * MERGE_CHUNK_SIZE)
#define FILE_MAX (2 * LENGTH_MAX)

static int cut_after_mapping = -1;

int __real_madvise(void *at, size_t size, int advice);
int __wrap_madvise(void *at, size_t size, int advice);

int __wrap_madvise(void *at, size_t size, int advice)
{
	if (cut_after_mapping >= 0)
		ck_assert_int_eq(ftruncate(cut_after_mapping, 0), 0);
	cut_after_mapping = -1;
	return __real_madvise(at, size, advice);
}

/* Changes bytes in runs of about this length, in the file and in the model. Returns where the last
 * of them ends. */
static size_t merge_randomly(int fd, char *model, size_t offset, size_t length, uint64_t run,
                             uint64_t seed)
{
	size_t size = length + howmany(length, 8), end = 0;
	char *chunks = xcalloc(1, size);
	bool is_changed = seed & 1;

	for (size_t i = 0; i < length; i++) {
		size_t at = i % MERGE_CHUNK_SIZE;
		char *bytes = chunks + i / MERGE_CHUNK_SIZE * MERGE_CHUNK_STRIDE;
		uint64_t random = hash_number(seed + i);

		is_changed ^= !(random % run);
		bytes[at] = (char)(random >> 32);
		if (!is_changed)
			continue;
		setbit(bytes + MIN(length - (i - at), MERGE_CHUNK_SIZE), at);
		model[offset + i] = bytes[at];
		end = offset + i + 1;
	}
	ck_assert_int_eq(merge_into_file(fd, offset, span_of(chunks, size)), 0);
	free(chunks);
	return end;
}

static void assert_file_is(int fd, const char *model, size_t size)
{
	static char found[FILE_MAX + 1];

	ck_assert_int_eq(pread(fd, found, sizeof(found), 0), size);
	ck_assert(!memcmp(found, model, size));
}

TEST(merge_writes_the_changed_bytes_and_no_others)
{
	static const uint64_t runs[] = {1, 2, 100, 3000, 100000};
	static char model[FILE_MAX];
	int fd = memfd_create("file", MFD_CLOEXEC);

	for (uint64_t step = 1; step <= 300; step++) {
		uint64_t random = hash_number(step);
		size_t size = hash_number(random) % FILE_MAX;
		size_t length = 1 + (random >> 20) % (step % 4 ? LENGTH_MAX : 200);

		memset(model, 0, sizeof(model));
		memset(model, 'o', size);
		ck_assert_int_eq(ftruncate(fd, 0), 0);
		ck_assert_int_eq(pwrite(fd, model, size, 0), size);

		size_t end = merge_randomly(fd, model, random % LENGTH_MAX, length,
		                            runs[step % ARRAY_SIZE(runs)], random);

		assert_file_is(fd, model, MAX(size, end));
	}
	close(fd);
}

TEST(merge_survives_a_truncation_under_its_mapping)
{
	static char model[FILE_MAX];
	int fd = cut_after_mapping = memfd_create("file", MFD_CLOEXEC);

	ck_assert_int_eq(ftruncate(fd, FILE_MAX), 0);

	size_t end = merge_randomly(fd, model, 0, LENGTH_MAX, 2, 1);

	ck_assert_int_eq(cut_after_mapping, -1);
	assert_file_is(fd, model, end);
	close(fd);
}
