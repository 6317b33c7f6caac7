#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "server/fs/volume.h"
#include "unit/unit.h"
#include "util/hash.h"

#define PRINT_VARIABLE "TEST_HASH_PRINT"

static const char text[] = "a name of some length";
static struct hash_link links[5000];

TEST(hash_table_finds_every_item_and_shrinks_again)
{
	struct hash table = {0};

	for (size_t i = 0; i < ARRAY_SIZE(links); i++)
		hash_insert(&table, &links[i], hash_number(i));
	for (size_t i = 0; i < ARRAY_SIZE(links); i++) {
		ck_assert_ptr_eq(hash_first(&table, hash_number(i)), &links[i]);
		hash_remove(&table, &links[i]);
		ck_assert_ptr_null(hash_first(&table, hash_number(i)));
	}
	ck_assert_uint_le(table.bucket_count, 16);
	hash_fini(&table);
}

/* Clients hold handles and inode numbers across an upgrade of the server. */
TEST(stable_hashes_are_those_of_the_first_release)
{
	ck_assert_uint_eq(hash_number(1), 0xca009717f87d8879);
	ck_assert_uint_eq(hash_number(UINT64_MAX), 0x9cebc8ff07279667);
	ck_assert_uint_eq(hash_bytes_stable(7, text, 0), 0x6328ff6ba7dc5b6b);
	ck_assert_uint_eq(hash_bytes_stable(7, text, 8), 0x7a1c5d73aed577e6);
	ck_assert_uint_eq(hash_bytes_stable(7, text, 21), 0x25b0e28c252fa9e5);
	ck_assert_uint_eq(stamp_of(1, text, 8), 0x5b0c7ca9586e3290);
	ck_assert_uint_eq(volume_ino(&(struct volume){.shown_id = 5}, 12), 0x558da6f3e4aa5c95);
}

TEST(byte_strings_are_hashed_with_siphash_1_3)
{
	/* From CPython's hash() of the same bytes, whose key is zero with PYTHONHASHSEED=0. */
	hash_set_secret(&(struct hash_secret){0});
	ck_assert_uint_eq(hash_bytes(7, NULL, 0), 0x6634b0bda4fe8a7b);
	ck_assert_uint_eq(hash_bytes(7, text, 7), 0xb77c8989930d8b36);
	ck_assert_uint_eq(hash_bytes(7, text, 8), 0x4c89499c87818b1e);
	ck_assert_uint_eq(hash_bytes(7, text, 21), 0x6fa2daeb8079f9c4);
}

static size_t longest_chain(const struct hash *table)
{
	size_t longest = 0;

	for (size_t i = 0; i < table->bucket_count; i++) {
		size_t length = 0;

		for (const struct hash_link *link = table->buckets[i]; link; link = link->next)
			length++;
		longest = MAX(longest, length);
	}
	return longest;
}

TEST(hashes_that_differ_in_few_bits_do_not_share_a_chain)
{
	for (unsigned shift = 0; shift <= 48; shift += 16) {
		struct hash table = {0};

		for (uint64_t i = 0; i < ARRAY_SIZE(links); i++)
			hash_insert(&table, &links[i], i << shift);
		ck_assert_uint_le(longest_chain(&table), 20);
		hash_fini(&table);
	}
}

static void add_to_digest(struct hash_link *link, void *context)
{
	uint64_t *digest = context;

	*digest = hash_number(*digest + link->hash);
}

/* Stands for the buckets that some fixed hashes get. */
static uint64_t layout(void)
{
	struct hash table = {0};
	uint64_t digest = 0;

	for (uint64_t i = 0; i < 100; i++)
		hash_insert(&table, &links[i], hash_number(i));
	hash_visit(&table, add_to_digest, &digest);
	hash_fini(&table);
	return digest;
}

/* A fork would share the secret, so the next test runs this program again. */
__attribute__((constructor)) static void print_if_asked(void)
{
	if (!getenv(PRINT_VARIABLE))
		return;

	uint64_t values[] = {layout(), hash_bytes(7, text, 21)};

	_exit(write(STDOUT_FILENO, values, sizeof(values)) < 0);
}

TEST(each_process_has_its_own_secret)
{
	char name[] = "test_hash", variable[] = PRINT_VARIABLE "=1";
	uint64_t other[2];
	int ends[2], status;

	ck_assert_int_eq(pipe(ends), 0);

	pid_t child = fork();

	if (!child) {
		dup2(ends[1], STDOUT_FILENO);
		execve("/proc/self/exe", (char *[]){name, NULL}, (char *[]){variable, NULL});
		_exit(EXIT_FAILURE);
	}
	close(ends[1]);
	ck_assert_int_eq(read(ends[0], other, sizeof(other)), sizeof(other));
	ck_assert_int_eq(waitpid(child, &status, 0), child);
	close(ends[0]);
	ck_assert_uint_ne(layout(), other[0]);
	ck_assert_uint_ne(hash_bytes(7, text, 21), other[1]);
}
