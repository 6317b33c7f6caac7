#include "client/state/ids.h"
#include "unit/unit.h"

struct item {
	int before;
	uint64_t id;
};

static struct item *find(const struct ids *ids, uint64_t id)
{
	return ids_find(ids, id, offsetof(struct item, id));
}

TEST(first_id_is_the_kernels_root)
{
	struct ids ids = {0};
	struct item root;

	ids_add(&ids, &root.id);
	ck_assert_uint_eq(root.id, 1);
	ids_fini(&ids);
}

TEST(reused_index_has_a_new_generation_and_the_old_id_finds_nothing)
{
	static struct item items[1000];
	struct ids ids = {0};

	for (size_t i = 0; i < ARRAY_SIZE(items); i++)
		ids_add(&ids, &items[i].id);
	for (size_t i = 0; i < ARRAY_SIZE(items); i += 3) {
		uint64_t old = items[i].id;

		ids_remove(&ids, old);
		ck_assert_ptr_null(find(&ids, old));
		ids_add(&ids, &items[i].id);
		ck_assert_uint_eq((uint32_t)items[i].id, (uint32_t)old);
		ck_assert_uint_ne(id_generation(items[i].id), id_generation(old));
		ck_assert_ptr_null(find(&ids, old));
	}
	for (size_t i = 0; i < ARRAY_SIZE(items); i++)
		ck_assert_ptr_eq(find(&ids, items[i].id), &items[i]);
	ids_fini(&ids);
}

TEST(made_up_id_finds_nothing)
{
	struct ids ids = {0};
	struct item item;

	ck_assert_ptr_null(find(&ids, 1));
	ids_add(&ids, &item.id);
	ck_assert_ptr_null(find(&ids, 0));
	ck_assert_ptr_null(find(&ids, 2));
	ck_assert_ptr_null(find(&ids, UINT64_MAX));
	ck_assert_ptr_null(find(&ids, (uintptr_t)&item));
	ids_fini(&ids);
}
