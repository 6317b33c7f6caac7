#include <string.h>

#include "unit/unit.h"
#include "util/address/url.h"
#include "util/hash.h"
#include "util/key/key.h"
#include "util/log.h"
#include "util/loop/loop.h"

TEST(mac_is_hmac_sha256)
{
	/* The second case of RFC 4231. HMAC pads a short key with zeros. */
	static const char text[] = "what do ya want for nothing?";
	uint8_t mac[MAC_SIZE];

	key_mac(&(struct key){"Jefe"}, text, strlen(text), mac);
	ck_assert_mem_eq(mac,
	                 "\x5b\xdc\xc1\x46\xbf\x60\x75\x4e\x6a\x04\x24\x26\x08\x95\x75\xc7"
	                 "\x5a\x00\x3f\x08\x9d\x27\x39\x83\x9d\xec\x58\xb9\x64\xec\x38\x43",
	                 MAC_SIZE);
}

TEST(escaped_text_keeps_letters_and_loses_controls)
{
	char out[64];

	ck_assert_str_eq(text_escape(out, sizeof(out), "café \xf0\x9f\x98\x80"),
	                 "café \xf0\x9f\x98\x80");
	ck_assert_str_eq(text_escape(out, sizeof(out), "a\n\033[2J\xff"), "a\\x0a\\x1b[2J\\xff");
	ck_assert_str_eq(text_escape(out, sizeof(out), "\xc2\x9b\xc0\xaf\xe2"),
	                 "\\xc2\\x9b\\xc0\\xaf\\xe2");
	ck_assert_str_eq(text_escape(out, 4, "abé"), "ab");
}

TEST(url_has_defaults_brackets_and_a_source)
{
	char text[ADDRESS_TEXT_MAX];
	struct failure failure;
	struct url url, same;

	ck_assert_int_eq(url_parse(&url, "rdma://store-ib0", &failure), 0);
	ck_assert(url.scheme == SCHEME_RDMA && url.port == 7622);
	ck_assert_int_eq(url_parse(&same, "RDMA://Store-ib0:7622", &failure), 0);
	ck_assert(url_equal(&url, &same));
	ck_assert_int_eq(url_parse(&url, "tcp://[fd00::1]:99?from=[fd00::2]", &failure), 0);
	ck_assert_str_eq(url.host, "fd00::1");
	ck_assert_int_eq(url.port, 99);
	ck_assert_str_eq(address_format(&url.from, text), "fd00::2");
}

TEST(bad_url_says_what_is_wrong)
{
	static const char *const cases[][2] = {
		{"store", "must start with"},  {"tcp://", "no host"},
		{"tcp://fd00::1", "brackets"}, {"tcp://[store]", "brackets"},
		{"tcp://a:0", "port"},         {"tcp://a:65536", "port"},
		{"tcp://a:", "port"},          {"tcp://a/data", "may follow"},
		{"tcp://a?from=b", "numeric"},
	};
	struct failure failure;
	struct url url;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		ck_assert_int_eq(url_parse(&url, cases[i][0], &failure), -EINVAL);
		ck_assert_msg(strstr(failure.text, cases[i][1]), "%s", failure.text);
	}
}

static uint64_t clock_ns;
static unsigned fired;

static void fire_on_time(struct timer *timer)
{
	ck_assert_uint_eq(timer->due_ns, clock_ns);
	fired++;
}

TEST(timers_fire_on_time_unless_stopped)
{
	struct loop *loop = loop_new_virtual(&clock_ns, 1);
	struct timer timers[300] = {0};

	for (size_t i = 0; i < 2 * ARRAY_SIZE(timers); i++) {
		timers[i % ARRAY_SIZE(timers)].fire = fire_on_time;
		timer_start(loop, &timers[i % ARRAY_SIZE(timers)], hash_number(i) % 1000);
	}
	for (size_t i = 0; i < ARRAY_SIZE(timers); i += 3)
		timer_stop(loop, &timers[i]);
	while ((clock_ns = loop_next_due_ns(loop)) != UINT64_MAX)
		loop_step(loop);
	ck_assert_uint_eq(fired, 200);
	loop_free(loop);
}

static void count(void *counter)
{
	++*(unsigned *)counter;
}

TEST(sleeping_loop_never_misses_a_post)
{
	struct loop *loop;
	unsigned counter = 0;

	ck_assert_int_eq(loop_new(&loop), 0);
	ck_assert_int_eq(loop_start(loop, "test"), 0);
	for (int i = 0; i < 2000; i++)
		loop_call(loop, count, &counter);
	loop_free(loop);
	ck_assert_uint_eq(counter, 2000);
}
