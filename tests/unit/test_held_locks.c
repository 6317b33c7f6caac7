#include "client/state/held.h"
#include "unit/unit.h"

#define BYTES 24
#define OWNERS 3

TEST_LOOP(held_ranges_agree_with_a_byte_by_byte_model, 20)
{
	uint8_t model[OWNERS][BYTES] = {0};
	struct activity activity = {0};
	uint64_t seed = (uint64_t)_i << 32;

	list_init(&activity.held);
	for (int step = 0; step < 300; step++) {
		struct lock lock = {.owner = hash_number(seed++) % OWNERS};
		bool conflicts = false;

		lock.type = hash_number(seed++) % 3;
		lock.start = hash_number(seed++) % BYTES;
		lock.end = lock.start + hash_number(seed++) % (BYTES - lock.start);
		for (uint64_t owner = 0; owner < OWNERS && lock.type; owner++)
			for (uint64_t at = lock.start; at <= lock.end && owner != lock.owner; at++)
				conflicts |= model[owner][at] &&
				             MAX(model[owner][at], lock.type) == LOCK_TYPE_WRITE;
		if (lock.type)
			ck_assert_int_eq(held_conflict(&activity, &lock, false) != NULL, conflicts);
		ck_assert_ptr_null(held_conflict(&activity, &lock, true));
		if (conflicts)
			continue;
		held_apply(&activity, &lock, NULL, false);
		memset(&model[lock.owner][lock.start], lock.type, lock.end - lock.start + 1);

		uint8_t found[OWNERS][BYTES] = {0};

		list_for_each(held, &activity.held, struct held, link)
			for (uint64_t at = held->lock.start; at <= held->lock.end; at++)
				found[held->lock.owner][at] += held->lock.type;
		ck_assert_mem_eq(found, model, sizeof(model));
	}
	held_drop_file(&activity, NULL);
	ck_assert(list_is_empty(&activity.held));
}
