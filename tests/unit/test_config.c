/* The syntax that both config files share, and units. */
#include <stdlib.h>
#include <string.h>

#include "unit/unit.h"
#include "util/config/config.h"
#include "util/files.h"
#include "util/text/units.h"

struct target {
	char *place;
	unsigned count, size, time_ms;
	bool on;
};

static const struct config_key keys[] = {
	{"place", config_store_path, offsetof(struct target, place), 0, 0, false},
	{"count", config_store_count, offsetof(struct target, count), 1, 100, false},
	{"size", config_store_size, offsetof(struct target, size), KIB, MIB, false},
	{"time", config_store_time, offsetof(struct target, time_ms), 0, 120000, false},
	{"read_only", config_store_switch, offsetof(struct target, on), 0, 0, false},
	{0},
};

static struct failure failure;
static struct config config;
static struct target target;

static int load_bytes(const char *text, size_t length)
{
	static const char *const kinds[] = {"server", "export"};
	int error = config_parse(&config, "/etc/x.conf", text, length, &failure);

	for (size_t i = 0; !error && i < config.section_count; i++) {
		error = MIN(config_section_kind(&config, &config.sections[i], kinds, 2, &failure),
		            0);
		error = error ? error
		              : config_apply(&config, &config.sections[i], keys, &target, &failure);
	}
	return error;
}

static int load(const char *text)
{
	return load_bytes(text, strlen(text));
}

static const char *const same_files[] = {
	"[export my données]\nplace = /srv/é b\nread_only = yes\n",
	"[export my données]\r\nplace = /srv/é b\r\nread_only = yes\r\n",
	"[export my données]\rplace = /srv/é b\rread_only = yes\r",
	"\xef\xbb\xbf[export my données]\nplace = /srv/é b\nread_only = yes",
	"  [ export \t my données ]  \n    place=/srv/é b  \n\tread_only\t=\tyes\t\n",
	"# a\n; b\n\n[export my données] # c\nplace = /srv/é b # d = e\nread_only = yes\t; f\n",
	"[export \"my données\"]\nplace = \"/srv/é b\" # it's \"so\"\nread_only = 'yes'\n",
	"[EXPORT my données]\nPlace = /srv/é b\nREAD_ONLY = True\n",
	"[export\xc2\xa0my données]\nplace\xc2\xa0=\xc2\xa0/srv/é b\xc2\xa0\nread_only = ON\n",
};

TEST_LOOP(file_reads_the_same_however_it_was_saved, ARRAY_SIZE(same_files))
{
	ck_assert_msg(!load(same_files[_i]), "%s", failure.text);
	ck_assert_str_eq(config.sections[0].name, "my données");
	ck_assert_str_eq(target.place, "/srv/é b");
	ck_assert(target.on);
}

static const char *const places[][2] = {
	{"/a#b;c", "/a#b;c"},
	{"\"/a # b ; c \"", "/a # b ; c "},
	{"\"/say \\\"x\\\" \\\\ \\n\"", "/say \"x\" \\ \\n"},
	{"'/a\\'", "/a\\"},
	{"/it's=so", "/it's=so"},
	{"keys/a", "/etc/keys/a"},
	{"~/a", "/home/someone/a"},
};

TEST_LOOP(value_keeps_every_character, ARRAY_SIZE(places))
{
	char *text = xasprintf("[server]\nplace = %s\n", places[_i][0]);

	setenv("HOME", "/home/someone", true);
	ck_assert_msg(!load(text), "%s", failure.text);
	ck_assert_str_eq(target.place, places[_i][1]);
	free(text);
}

TEST(long_lines_are_read_whole)
{
	char *text = xasprintf("[server]\n#%0100000d\nplace = /%04000d\ncount = 7\n", 0, 1);

	ck_assert_int_eq(load(text), 0);
	ck_assert_uint_eq(strlen(target.place), 4001);
	ck_assert_uint_eq(target.count, 7);
	free(text);
}

static const char *const faults[][2] = {
	{"count = 1\n", "1: a key must come after a [section] line"},
	{"[server]\r\n\r\nreadonly = no\r\n",
         "3: unknown key 'readonly'; the nearest is 'read_only'"},
	{"[server]\ncuont = 1\n", "2: unknown key 'cuont'; the nearest is 'count'"},
	{"[server]\ncount = 1\nCOUNT = 1\n", "3: count is given twice, and takes one value"},
	{"[server]\ncount =  # none\n", "2: count needs a value"},
	{"[server]\ncount: 1\n", "2: expected 'key = value' or '[section]'"},
	{"[server]\ncount = 101\n", "2: count must be a whole number from 1 to 100, not '101'"},
	{"[server]\ncount = 4294967297\n", "2: count must be a whole number"},
	{"[server]\ncount = 1 2\n", "2: count must be a whole number"},
	{"[server]\nsize = 2M\n", "2: size must be a size from 1K to 1M, not '2M'"},
	{"[server]\ntime = 200\n", "2: time must be a time from 0ms to 120s"},
	{"[server]\nread_only = yse\n", "2: read_only must be yes or no, not 'yse'"},
	{"[server]\nplace = \"/a\n", "2: a quote is not closed"},
	{"[server]\nplace = \"/a\" b\n", "2: only a comment may follow a quoted value"},
	{"[server\n", "1: the section lacks its ']'"},
	{"[server] count = 1\n", "1: only a comment may follow a section's ']'"},
	{"[exprot a]\n", "1: unknown section 'exprot'; the nearest is 'export'"},
	{"[export a]\n[export b]\n[Export a]\n", "3: this section repeats the one on line 1"},
	{"\xff\xfe[", "1: this is UTF-16"},
};

TEST_LOOP(fault_is_refused_with_its_line_and_cause, ARRAY_SIZE(faults))
{
	char *wanted = xasprintf("/etc/x.conf:%s", faults[_i][1]);

	ck_assert_int_eq(load(faults[_i][0]), -EINVAL);
	failure.text[strlen(wanted)] = '\0';
	ck_assert_str_eq(failure.text, wanted);
	free(wanted);
}

TEST(nul_byte_does_not_end_the_file_silently)
{
	static const char text[] = "[server]\ncount = 1\0\nread_only = yes\n";

	ck_assert_int_eq(load_bytes(text, sizeof(text) - 1), -EINVAL);
	ck_assert_ptr_nonnull(strstr(failure.text, ":2: there is a NUL byte"));
}

TEST(endless_file_is_refused)
{
	ck_assert_int_eq(config_read(&config, "/dev/zero", &failure), -EFBIG);
}

static const struct {
	int (*parse)(const char *text, uint64_t *value);
	const char *text;
	int64_t value; /* or the error */
} numbers[] = {
	{parse_size, "4096", 4096},
	{parse_size, "64k", 65536},
	{parse_size, "1.5 MiB", 1572864},
	{parse_size, "2GB", INT64_C(2) << 30},
	{parse_size, "0.1K", -ERANGE},
	{parse_size, "99999999999T", -ERANGE},
	{parse_size, "1,5M", -EINVAL},
	{parse_time, "200ms", 200},
	{parse_time, "30", 30000},
	{parse_time, "0.25 S", 250},
	{parse_time, "2min", 120000},
	{parse_time, "0.5ms", -ERANGE},
	{parse_time, "1m30s", -EINVAL},
	{parse_count, "010", 10},
	{parse_count, "-1", -EINVAL},
	{parse_count, "1.000", -EINVAL},
	{parse_count, "18446744073709551616", -ERANGE},
};

TEST_LOOP(number_is_read_exactly_or_refused, ARRAY_SIZE(numbers))
{
	uint64_t value = 0;
	int error = numbers[_i].parse(numbers[_i].text, &value);

	ck_assert_int_eq(error ? error : (int64_t)value, numbers[_i].value);
}

TEST(figures_are_shown_in_three_digits)
{
	char text[UNITS_TEXT_MAX];

	ck_assert_str_eq(format_size(999, text), "999 B");
	ck_assert_str_eq(format_size(1536 * 1024, text), "1.50 MiB");
	ck_assert_str_eq(format_time(999.7, text), "1.00 ms");
	ck_assert_str_eq(format_time(12e6, text), "12.0 s");
	ck_assert_str_eq(format_count(456000, text), "456k");
}
