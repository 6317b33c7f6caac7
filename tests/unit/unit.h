/* Unit tests, on Check. A test file includes this header and defines tests; main() is provided.
 *
 *	TEST(empty_list_has_no_first_item)
 *	{
 *		ck_assert_ptr_null(...);
 *	}
 *
 * Each test runs in a process of its own. CK_RUN_CASE=NAME runs one test, and CK_FORK=no keeps it
 * in the first process, for a debugger. */
#pragma once

/* Check has an old macro by the name of one of ours, which it does not need. */
#include "util/base.h"
#pragma push_macro("fail")
#undef fail
#include <check.h>
#pragma pop_macro("fail")

#define UNIT_TIMEOUT_S 30

/* Runs once for each value of _i from 0 to count - 1, and fails a run that takes over timeout_s. */
#define TEST_WITH(name, count, timeout_s)                                    \
	static void name(int _i);                                            \
	__attribute__((constructor)) static void name##_register(void)       \
	{                                                                    \
		static const TTest test = {#name, name, __FILE__, __LINE__}; \
		unit_register(&test, (int)(count), timeout_s);               \
	}                                                                    \
	static void name(int _i __attribute__((unused)))

#define TEST_LOOP(name, count) TEST_WITH(name, count, UNIT_TIMEOUT_S)
#define TEST(name) TEST_LOOP(name, 1)

void unit_register(const TTest *test, int count, double timeout_s);
