#include "server/session/ranges.h"
#include "unit/unit.h"
#include "util/hash.h"

#define BYTES 24

TEST(ranges_agree_with_a_lock_for_each_byte_and_are_merged)
{
	struct ranges ranges = {0};
	uint8_t model[BYTES] = {0};

	for (uint64_t step = 0; step < 2000; step++) {
		uint64_t random = hash_number(step + 1), a = random % BYTES,
			 b = (random >> 16) % BYTES;
		struct range range = {MIN(a, b), MAX(a, b), (uint8_t)((random >> 32) % 3)};
		struct ranges after = ranges_with(&ranges, range);
		uint8_t found[BYTES] = {0};
		unsigned runs = 0;

		ranges_fini(&ranges);
		ranges = after;
		memset(&model[range.start], range.type, range.end - range.start + 1);
		for (unsigned i = 0; i < ranges.count; i++)
			memset(&found[ranges.items[i].start], ranges.items[i].type,
			       ranges.items[i].end - ranges.items[i].start + 1);
		for (unsigned i = 0; i < BYTES; i++)
			runs += model[i] && (!i || model[i - 1] != model[i]);
		ck_assert_mem_eq(found, model, BYTES);
		ck_assert_uint_eq(ranges.count, runs);
	}
	ranges_fini(&ranges);
}
