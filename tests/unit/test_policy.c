#include "net/session/policy.h"
#include "unit.h"

static struct candidate three[] = {
	{.inflight = 5, .latency_ns = 10},
	{.inflight = 2, .latency_ns = 30},
	{.inflight = 2, .latency_ns = 20},
};

static int choose(enum policy policy, unsigned turn)
{
	return policy_choose(policy, three, ARRAY_SIZE(three), turn);
}

TEST(round_robin_takes_turns_and_skips_a_blocked_path)
{
	for (unsigned turn = 0; turn < 6; turn++)
		ck_assert_int_eq(choose(POLICY_ROUND_ROBIN, turn), turn % 3);
	three[2].blocked = true;
	ck_assert_int_eq(choose(POLICY_ROUND_ROBIN, 2), 0);
}

TEST(min_inflight_breaks_ties_by_turn_and_skips_a_blocked_path)
{
	ck_assert_int_eq(choose(POLICY_MIN_INFLIGHT, 0), 1);
	ck_assert_int_eq(choose(POLICY_MIN_INFLIGHT, 2), 2);
	three[1].blocked = three[2].blocked = true;
	ck_assert_int_eq(choose(POLICY_MIN_INFLIGHT, 1), 0);
}

TEST(min_latency_waits_for_the_fastest_path)
{
	ck_assert_int_eq(choose(POLICY_MIN_LATENCY, 1), 0);
	three[0].blocked = true;
	ck_assert_int_eq(choose(POLICY_MIN_LATENCY, 1), -EAGAIN);
}

TEST_LOOP(request_waits_when_no_path_can_send, POLICY_COUNT)
{
	ck_assert_int_eq(policy_choose(_i, NULL, 0, 1), -EAGAIN);
	three[0].blocked = three[1].blocked = three[2].blocked = true;
	ck_assert_int_eq(choose(_i, 1), -EAGAIN);
}

TEST(latency_ignores_one_slow_sample_and_follows_two)
{
	struct latency latency = {0};

	latency_add(&latency, 100);
	latency_add(&latency, 20100);
	latency_add(&latency, 100);
	ck_assert_uint_eq(latency.smoothed_ns, 100);
	latency_add(&latency, 20100);
	latency_add(&latency, 20100);
	ck_assert_uint_eq(latency.smoothed_ns, 10100);
	latency_add(&latency, 100);
	ck_assert_uint_eq(latency.smoothed_ns, 5100);
}

TEST(policies_are_parsed_by_their_names)
{
	enum policy policy;

	for (enum policy known = 0; known < POLICY_COUNT; known++) {
		ck_assert_int_eq(policy_parse(policy_name(known), &policy), 0);
		ck_assert_int_eq(policy, known);
	}
	ck_assert_int_eq(policy_parse("min", &policy), -EINVAL);
}
