/* What server.conf means. */
#include <string.h>

#include "server/config/settings.h"
#include "unit/unit.h"

static struct failure failure;
static struct settings *settings;

static int load(const char *text)
{
	struct config config;
	int error = config_parse(&config, "/etc/s.conf", text, strlen(text), &failure);

	error = error ? error : settings_parse(&config, &settings, &failure);
	config_fini(&config);
	return error;
}

static bool admits(const struct access_rule *rule, const char *text)
{
	union address address;

	ck_assert_int_eq(address_parse(&address, text), 0);
	return access_rule_admits(rule, &address);
}

TEST(usual_file_is_read)
{
	ck_assert_int_eq(load("[server]\nlisten = rdma://store-ib0\nlisten = tcp://store:9\n"
	                      "queue_depth = 64\nstate_dir = /state\nmax_message_size = 128K\n"
	                      "[export data]\ndirectory = /srv/data\nkey_file = /key\n"
	                      "clients = 198.18.0.0/15\nread_only = no\nroot_squash = yes\n"),
	                 0);
	ck_assert_uint_eq(settings->listen_count, 2);
	ck_assert_int_eq(settings->listen[0].scheme, SCHEME_RDMA);
	ck_assert_uint_eq(settings->listen[1].port, 9);
	ck_assert_uint_eq(settings->queue_depth, 64);
	ck_assert_uint_eq(settings->max_message_size, 128 * KIB);
	ck_assert_uint_eq(settings->session_timeout_ms, 60000);
	ck_assert_str_eq(settings->state_dir, "/state");
	ck_assert_str_eq(settings->exports[0].directory, "/srv/data");
	ck_assert_uint_eq(settings->exports[0].rule_count, 1);
	ck_assert_str_eq(settings->exports[0].rules[0].key_file, "/key");
}

TEST(export_is_squashed_and_keyed_by_default)
{
	ck_assert_int_eq(load("[export a]\ndirectory = /a\n"), 0);

	const struct access_rule *rule = settings->exports[0].rules;

	ck_assert(rule->rights.root_squash && !rule->rights.all_squash && !rule->rights.read_only);
	ck_assert_uint_eq(rule->rights.anon_uid, 65534);
	ck_assert_ptr_nonnull(strstr(rule->key_file, "/plaitfs/key"));
	ck_assert(admits(rule, "203.0.113.1"));
}

TEST(access_section_inherits_the_rules_that_it_leaves_out)
{
	ck_assert_int_eq(load("[access x]\nexport = a\nkey_file = /x\nclients = 10.0.0.9\n"
	                      "[export a]\ndirectory = /a\nkey_file = /1\nkey_file = /2\n"
	                      "clients = 10.0.0.0/8\nread_only = yes\n"
	                      "[access y]\nexport = /a\nkey_file = /y\nread_only = no\n"),
	                 0);

	const struct access_rule *rules = settings->exports[0].rules;

	ck_assert_uint_eq(settings->exports[0].rule_count, 4);
	ck_assert_str_eq(rules[0].name, "x");
	ck_assert(rules[0].rights.read_only && admits(rules, "10.0.0.9") &&
	          !admits(rules, "10.0.0.8"));
	ck_assert(!rules[1].rights.read_only && admits(&rules[1], "10.0.0.8"));
	ck_assert(!admits(&rules[1], "11.0.0.8"));
	ck_assert_str_eq(rules[3].key_file, "/2");
}

TEST(default_key_does_not_open_an_export_that_has_others)
{
	ck_assert_int_eq(
		load("[export a]\ndirectory = /a\n[access x]\nexport = a\nkey_file = /x\n"), 0);
	ck_assert_uint_eq(settings->exports[0].rule_count, 1);
	ck_assert_str_eq(settings->exports[0].rules[0].key_file, "/x");
}

TEST(specific_rules_come_before_the_exports_own_for_one_key)
{
	union address near, far;
	struct key key = {0}, other = {{1}};

	ck_assert_int_eq(load("[export a]\ndirectory = /a\nkey_file = /k\n[access x]\nexport = a\n"
	                      "key_file = /k\nclients = 10.0.0.9\nread_only = yes\n"),
	                 0);
	address_parse(&near, "10.0.0.9");
	address_parse(&far, "10.0.0.8");
	ck_assert(settings_find_access_rule(settings->exports, &key, &near)->rights.read_only);
	ck_assert(!settings_find_access_rule(settings->exports, &key, &far)->rights.read_only);
	ck_assert_ptr_null(settings_find_access_rule(settings->exports, &other, &near));
}

TEST(clients_match_by_prefix_in_both_families)
{
	ck_assert_int_eq(
		load("[export a]\ndirectory = /a\nclients = 198.18.0.0/15, fd00:1::/33\n"
	             "clients = ::ffff:10.0.0.1\n[export b]\ndirectory = /b\nclients = *\n"),
		0);

	const struct access_rule *rule = settings->exports[0].rules;

	ck_assert(admits(rule, "198.19.255.255") && !admits(rule, "198.20.0.0"));
	ck_assert(admits(rule, "::ffff:198.18.0.2") && admits(rule, "10.0.0.1"));
	ck_assert(admits(rule, "fd00:1:7fff::1") && !admits(rule, "fd00:1:8000::1"));
	ck_assert(!admits(rule, "c612::")); /* the bytes of 198.18 */
	ck_assert(admits(settings->exports[1].rules, "::1"));
	ck_assert(admits(settings->exports[1].rules, "127.0.0.1"));
}

TEST(target_names_an_export_by_a_whole_component)
{
	const char *rest;

	ck_assert_int_eq(load("[export data]\ndirectory = /a\n[export data2]\ndirectory = /b\n"),
	                 0);
	ck_assert_ptr_eq(settings_find_export(settings, "//data2//x/y", &rest),
	                 &settings->exports[1]);
	ck_assert_str_eq(rest, "x/y");
	ck_assert_ptr_null(settings_find_export(settings, "/dat", &rest));
	ck_assert_ptr_null(settings_find_export(settings, "/", &rest));
}

static const char *const faults[][2] = {
	{"[export]\n", ":1: an export needs a name"},
	{"[export a/b]\n", ":1: an export's name is one word"},
	{"[export a]\n", ":1: this export has no directory"},
	{"[export a]\ndirectory=/a\n[export /a]\n", ":3: there is already an export"},
	{"[export a]\ndirectory=/a\n[export /]\n", ":3: [export /] must be the only export"},
	{"[export a]\ndir = /a\n", ":2: unknown key 'dir'; the nearest is 'directory'"},
	{"[export a]\nclients = 10.1\n", ":2: '10.1' is not a numeric address"},
	{"[export a]\nclients = 10.0.0.0/33\n", ":2: in '10.0.0.0/33', the prefix length"},
	{"[export a]\nclients = ,\n", ":2: clients needs a value"},
	{"[export data]\ndirectory=/a\n[access x]\nexport = dta\n", ":4: there is no export 'dta'"},
	{"[export a]\ndirectory=/a\n[access x]\nexport = a\n", ":3: [access NAME] needs"},
	{"[export a]\ndirectory=/a\n[access x]\nkey_file = /k\n", ":3: [access NAME] needs"},
	{"[server x]\n", ":1: [server] takes no name"},
	{"[server]\nlisten = store\n", ":2: bad URL 'store'"},
	{"[server]\nlisten = tcp://a\nlisten = tcp://A:7621\n", ":3: listen names"},
};

TEST_LOOP(fault_is_refused_with_its_line_and_cause, ARRAY_SIZE(faults))
{
	ck_assert_int_eq(load(faults[_i][0]), -EINVAL);
	ck_assert_msg(strstr(failure.text, faults[_i][1]), "%s", failure.text);
}
