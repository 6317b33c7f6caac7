#include "unit.h"

#include <errno.h>
#include <stdlib.h>

static Suite *suite;

void unit_register(const TTest *test, int count, double timeout_s)
{
	TCase *tcase = tcase_create(test->name);

	if (!suite)
		suite = suite_create(program_invocation_short_name);
	tcase_set_timeout(tcase, timeout_s);
	tcase_add_loop_test(tcase, test, 0, count);
	suite_add_tcase(suite, tcase);
}

int main(void)
{
	SRunner *runner = srunner_create(suite);

	srunner_run_all(runner, CK_ENV);
	int ran = srunner_ntests_run(runner);
	int failed = srunner_ntests_failed(runner);

	srunner_free(runner);
	return ran > 0 && failed == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
