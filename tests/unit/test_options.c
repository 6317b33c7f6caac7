/* Mount options, from client.conf and -o. */
#include <string.h>

#include "cli/options.h"
#include "unit/unit.h"

static struct failure failure;
static struct options options;
static const struct client_config *const client = &options.mount.client;

static int load(const char *source, const char *text, const char *list)
{
	struct config config;
	int error = config_parse(&config, "/etc/c.conf", text, strlen(text), &failure);

	options_fini(&options);
	options_init(&options);
	error = error ? error : options_set_source(&options, source, &failure);
	error = error ? error : options_apply_config(&options, &config, &failure);
	error = error ? error : options_apply_list(&options, list, false, &failure);
	config_fini(&config);
	return error ? error : options_finish(&options, &failure);
}

static const char layered[] = "[server Box]\npath = tcp://127.0.0.2\npath = tcp://127.0.0.3\n"
			      "lanes = 3\n[defaults]\nlanes = 2\npolicy = Min-Latency\nro = yes\n"
			      "path = tcp://127.0.0.1\n[server ::1]\nlanes = 5\n";

TEST(server_section_overrides_defaults_wherever_it_stands)
{
	ck_assert_int_eq(load("box:/a/b", layered, NULL), 0);
	ck_assert_str_eq(client->target, "/a/b");
	ck_assert_uint_eq(client->lane_count, 3);
	ck_assert_int_eq(client->policy, POLICY_MIN_LATENCY);
	ck_assert_uint_eq(client->path_count, 2);
	ck_assert(options.mount.read_only && !client->discover);
	ck_assert_int_eq(load("[::1]:/", layered, NULL), 0);
	ck_assert_uint_eq(client->lane_count, 5);
}

TEST(command_line_overrides_the_file_and_its_last_word_counts)
{
	ck_assert_int_eq(load("box:/", layered, "lanes=9,lanes=4,ro,rw,path=tcp://127.0.0.4"), 0);
	ck_assert_uint_eq(client->lane_count, 4);
	ck_assert(!options.mount.read_only);
	ck_assert_uint_eq(client->path_count, 1);
	ck_assert_str_eq(client->paths[0].text, "tcp://127.0.0.4");
}

TEST(host_is_dialled_when_there_is_no_path)
{
	ck_assert_int_eq(load("[::1]:9000:/data", "", NULL), 0);
	ck_assert(client->discover);
	ck_assert_str_eq(client->paths[0].text, "tcp://[::1]:9000");
}

TEST(options_for_other_programs_are_passed_over)
{
	ck_assert_int_eq(load("127.0.0.1:/", "",
	                      "defaults,_netdev,nofail,noatime,x-systemd.automount,,user=a,"
	                      "x-systemd.requires=\"a,b\",key_file=\"/a,b\""),
	                 0);
	ck_assert(options.mount.noatime && !options.mount.suid && !options.mount.dev);
	ck_assert_str_eq(options.key_file, "/a,b");
}

TEST(heartbeat_and_path_timeout_keep_in_step)
{
	ck_assert_int_eq(load("127.0.0.1:/", "", "heartbeat=1s"), 0);
	ck_assert_uint_eq(client->path_timeout_ms, 4000);
	ck_assert_int_eq(load("127.0.0.1:/", "", "path_timeout=100ms"), 0);
	ck_assert_uint_eq(client->heartbeat_ms, 25);
}

TEST(static_cache_is_read_only)
{
	ck_assert_int_eq(load("127.0.0.1:/", "", "cache=static,rw"), 0);
	ck_assert(options.mount.read_only);
}

static const char *const faults[][4] = {
	{"store", "", "", "is not HOST:/EXPORT"},
	{"rdma://store/data", "", "", "a URL goes in -o path="},
	{"a:/", "", "polcy=x", "unknown mount option 'polcy'; the nearest is 'policy'"},
	{"a:/", "", "policy=roundrobin", "the nearest is 'round-robin'"},
	{"a:/", "", "lanes", "lanes needs a value"},
	{"a:/", "", "heartbeat=200", "heartbeat must be a time"},
	{"a:/", "", "heartbeat=2s,path_timeout=1s", "must be over heartbeat"},
	{"a:/", "", "max_reconnects=-2", "a whole number or unlimited"},
	{"a:/", "", "path=tcp://a,path=tcp://a", "given twice"},
	{"a:/", "", "hard=no", "set outage_timeout"},
	{"a:/", "", "key_file=\"/a", "not closed"},
	{"a:/", "[server other]\nlanes = 0\n", "", "c.conf:2: lanes must be"},
	{"a:/", "[server]\n", "", "c.conf:1: a section here is"},
	{"a:/", "[server a:/data]\n", "", "c.conf:1: 'a:/data' is not one host"},
	{"a:/", "[server a:]\n", "", "is not one host"},
	{"a:/", "[server rdma://a]\n", "", "is not one host"},
	{"a:/", "[server a*]\n", "", "is not one host"},
	{"a:/", "[server a b]\n", "", "is not one host"},
	{"a:/", "[server a,b]\n", "", "is not one host"},
	{"a:/", "[server a]\n[server A]\n", "", "c.conf:2: this section repeats"},
};

TEST_LOOP(fault_is_refused_with_its_cause, ARRAY_SIZE(faults))
{
	ck_assert_int_eq(load(faults[_i][0], faults[_i][1], faults[_i][2]), -EINVAL);
	ck_assert_msg(strstr(failure.text, faults[_i][3]), "%s", failure.text);
}
