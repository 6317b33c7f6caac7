#include "net/wire/credit.h"
#include "unit.h"
#include "util/hash.h"

#define WINDOW 4u
#define IN_FLIGHT_MAX 16u

/* One end, and the credits carried by each message on its way there. */
struct party {
	struct credits credits;
	unsigned coming[IN_FLIGHT_MAX], coming_count;
	unsigned wanted, credit_messages;
};

static void send_to(struct party *from, struct party *to)
{
	REQUIRE(to->coming_count < to->credits.window);
	to->coming[to->coming_count++] = credits_spend(&from->credits);
}

static void pump(struct party *from, struct party *to)
{
	for (; from->wanted && credits_can_send(&from->credits); from->wanted--)
		send_to(from, to);
	if (credits_are_due(&from->credits)) {
		from->credit_messages++;
		send_to(from, to);
	}
}

static void deliver(struct party *to, struct party *from)
{
	REQUIRE(credits_receive(&to->credits, to->coming[0]) == 0);
	to->coming_count--;
	for (unsigned i = 0; i < to->coming_count; i++)
		to->coming[i] = to->coming[i + 1];
	pump(to, from);
}

/* Delivers in a random order until nothing is on its way, which must be soon. */
static void settle(struct party *a, struct party *b, uint64_t seed)
{
	pump(a, b);
	pump(b, a);
	for (unsigned step = 0; a->coming_count || b->coming_count; step++) {
		REQUIRE(step < 10000);
		if (!b->coming_count || (a->coming_count && hash_number(seed << 16 | step) % 2))
			deliver(a, b);
		else
			deliver(b, a);
	}
	REQUIRE(a->wanted == 0 && b->wanted == 0);
}

static void pair_up(struct party *a, unsigned a_window, struct party *b, unsigned b_window)
{
	credits_init(&a->credits, a_window, b_window);
	credits_init(&b->credits, b_window, a_window);
}

TEST(last_credit_is_kept_for_a_message_that_returns_some)
{
	struct credits credits;

	credits_init(&credits, WINDOW, WINDOW);
	for (unsigned i = 1; i < WINDOW; i++)
		ck_assert_uint_eq(credits_spend(&credits), 0);
	ck_assert(!credits_can_send(&credits));
	ck_assert_int_eq(credits_receive(&credits, 0), 0);
	ck_assert_uint_eq(credits_spend(&credits), 1);
	ck_assert(!credits_can_send(&credits));
}

TEST(one_credit_each_way_is_enough)
{
	struct party a = {.wanted = WINDOW - 1}, b = {.wanted = WINDOW - 1};

	pair_up(&a, WINDOW, &b, WINDOW);
	pump(&a, &b);
	pump(&b, &a);
	ck_assert(a.credits.available == 1 && b.credits.available == 1);
	a.wanted = b.wanted = 100;
	settle(&a, &b, 0);
}

TEST(both_sides_at_zero_do_not_deadlock)
{
	struct party a = {.wanted = 100}, b = {.wanted = 100};

	pair_up(&a, WINDOW, &b, WINDOW);
	pump(&a, &b);
	pump(&b, &a);
	deliver(&a, &b);
	deliver(&b, &a);
	ck_assert(a.credits.available == 0 && b.credits.available == 0);
	settle(&a, &b, 0);
}

TEST(any_traffic_finishes_and_then_falls_quiet)
{
	for (uint64_t seed = 0; seed < 3000; seed++) {
		uint64_t dice = hash_number(seed);
		struct party a = {.wanted = dice % 50}, b = {.wanted = (dice >> 8) % 3 * 20};
		unsigned total = a.wanted + b.wanted;

		pair_up(&a, 3 + (dice >> 16) % 8, &b, 3 + (dice >> 24) % 8);
		settle(&a, &b, seed);
		REQUIRE(a.credit_messages + b.credit_messages <= total);
	}
}

TEST(peer_that_overspends_is_caught)
{
	struct credits credits;

	credits_init(&credits, WINDOW, WINDOW);
	for (unsigned i = 0; i < WINDOW; i++)
		ck_assert_int_eq(credits_receive(&credits, 0), 0);
	ck_assert_int_eq(credits_receive(&credits, 0), -ENOBUFS);
}

TEST(peer_that_returns_too_much_is_caught)
{
	struct credits credits;

	credits_init(&credits, WINDOW, WINDOW);
	credits_spend(&credits);
	ck_assert_int_eq(credits_receive(&credits, 2), -ERANGE);
	ck_assert_int_eq(credits_receive(&credits, UINT32_MAX), -ERANGE);
	ck_assert_int_eq(credits_receive(&credits, 1), 0);
}
