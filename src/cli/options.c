#include "cli/options.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "fuse/libfuse.h"
#include "util/files.h"
#include "util/key/keyfile.h"
#include "util/text/spelling.h"
#include "util/text/units.h"

#define HEARTBEATS_PER_TIMEOUT 4
#define DAY_MS 86400000
#define RING_MEMORY_DEFAULT (UINT64_C(4) << 30)

static const char *const cache_modes[] = {[CACHE_AUTO] = "auto",
                                          [CACHE_NONE] = "none",
                                          [CACHE_STATIC] = "static",
                                          [CACHE_LOOSE] = "loose"};

const char *cache_mode_name(enum cache_mode mode)
{
	return cache_modes[mode];
}

int options_parse_policy(const char *text, enum policy *policy, struct failure *failure)
{
	const char *names[POLICY_COUNT];

	for (enum policy each = 0; each < POLICY_COUNT; each++)
		names[each] = policy_name(each);

	int chosen = spelling_choose("policy", text, names, POLICY_COUNT, failure);

	if (chosen >= 0)
		*policy = (enum policy)chosen;
	return MIN(chosen, 0);
}

int options_store_policy(const struct config_value *value, struct failure *failure)
{
	return options_parse_policy(value->text, value->field, failure);
}

static int store_cache(const struct config_value *value, struct failure *failure)
{
	int chosen = spelling_choose("cache mode", value->text, cache_modes,
	                             ARRAY_SIZE(cache_modes), failure);

	if (chosen >= 0)
		*(enum cache_mode *)value->field = (enum cache_mode)chosen;
	return MIN(chosen, 0);
}

static int store_path(const struct config_value *value, struct failure *failure)
{
	struct options *options = value->field;
	unsigned *count = &options->mount.client.path_count;

	*count = value->first ? 0 : *count;
	if (*count == NET_PATHS_MAX)
		return fail(failure, -EINVAL, "a mount may have %u paths at most", NET_PATHS_MAX);
	if (url_parse(&options->paths[*count], value->text, failure))
		return -EINVAL;
	for (unsigned i = 0; i < *count; i++)
		if (url_equal(&options->paths[i], &options->paths[*count]))
			return fail(failure, -EINVAL, "the path %s is given twice", value->text);
	++*count;
	return 0;
}

static int store_reconnects(const struct config_value *value, struct failure *failure)
{
	if (!strcasecmp(value->text, "unlimited") || !strcmp(value->text, "-1"))
		*(int *)value->field = -1;
	else if (config_store_count(value, failure))
		return fail(failure, -EINVAL, "%s must be a whole number or unlimited, not '%.80s'",
		            value->key->name, value->text);
	return 0;
}

static int store_ring_memory(const struct config_value *value, struct failure *failure)
{
	if (parse_size(value->text, value->field))
		return fail(failure, -EINVAL, "%s must be a size, such as 4G, not '%.80s'",
		            value->key->name, value->text);
	return 0;
}

static int store_off(const struct config_value *value, struct failure *failure)
{
	bool *field = value->field;
	int error = config_store_switch(value, failure);

	*field = !*field;
	return error;
}

/* As for NFS: calls wait for the server however long it takes. */
static int store_hard(const struct config_value *value, struct failure *failure)
{
	bool is_hard;

	if (parse_switch(value->text, &is_hard) || !is_hard)
		return fail(failure, -EINVAL,
		            "hard can only be yes; for calls to fail, set outage_timeout");
	*(unsigned *)value->field = 0;
	return 0;
}

/* For what mount(8) or systemd acts on, and what the server's own file system decides. */
static int store_elsewhere(const struct config_value *value, struct failure *failure)
{
	struct config_value copy = *value;
	bool unused;

	copy.field = &unused;
	return config_store_switch(&copy, failure);
}

#define FIELD(member) offsetof(struct options, member)
#define CLIENT(member) FIELD(mount.client.member)
/* clang-format off */
#define ON(name, member) {name, config_store_switch, FIELD(mount.member), 0, 0, false}
#define OFF(name, member) {name, store_off, FIELD(mount.member), 0, 0, false}
#define ELSEWHERE(name) {name, store_elsewhere, 0, 0, 0, false}

static const struct config_key keys[] = {
	{"path", store_path, 0, 0, 0, true},
	{"key_file", config_store_path, FIELD(key_file), 0, 0, false},
	{"policy", options_store_policy, CLIENT(policy), 0, 0, false},
	{"lanes", config_store_count, CLIENT(lane_count), 1, NET_LANES_MAX, false},
	{"heartbeat", config_store_time, FIELD(heartbeat_ms), 1, 15000, false},
	{"path_timeout", config_store_time, FIELD(path_timeout_ms), 10, 120000, false},
	{"max_reconnects", store_reconnects, CLIENT(max_reconnects), 0, INT_MAX, false},
	{"outage_timeout", config_store_time, CLIENT(outage_timeout_ms), 0, 30u * DAY_MS, false},
	{"cache", store_cache, CLIENT(cache), 0, 0, false},
	{"tos", config_store_count, CLIENT(tos), 0, UINT8_MAX, false},
	{"encrypt", config_store_switch, CLIENT(encrypt), 0, 0, false},
	{"ring_memory", store_ring_memory, FIELD(mount.ring_memory), 0, 0, false},

	ON("ro", read_only), OFF("rw", read_only),
	ON("sync", sync), OFF("async", sync),
	ON("suid", suid), OFF("nosuid", suid),
	ON("dev", dev), OFF("nodev", dev),
	ON("noexec", noexec), OFF("exec", noexec),
	ON("noatime", noatime), OFF("atime", noatime),
	ON("nodiratime", nodiratime), OFF("diratime", nodiratime),
	ON("nosymfollow", nosymfollow), OFF("symfollow", nosymfollow),
	ON("dirsync", dirsync),
	ON("allow_other", allow_other),
	{"hard", store_hard, CLIENT(outage_timeout_ms), 0, 0, false}, ELSEWHERE("intr"),

	ELSEWHERE("defaults"), ELSEWHERE("auto"), ELSEWHERE("noauto"), ELSEWHERE("_netdev"),
	ELSEWHERE("nofail"), ELSEWHERE("user"), ELSEWHERE("nouser"), ELSEWHERE("users"),
	ELSEWHERE("owner"), ELSEWHERE("group"), ELSEWHERE("default_permissions"),
	ELSEWHERE("relatime"), ELSEWHERE("norelatime"), ELSEWHERE("strictatime"),
	ELSEWHERE("nostrictatime"), ELSEWHERE("lazytime"), ELSEWHERE("nolazytime"),
	{0},
};
/* clang-format on */

void options_init(struct options *options)
{
	*options = (struct options){.key_file = keyfile_default_path()};
	options->mount.allow_other = !geteuid();
	options->mount.ring_memory = RING_MEMORY_DEFAULT;
	client_config_init(&options->mount.client);
}

void options_fini(struct options *options)
{
	free(options->key_file);
	free(options->labels);
	explicit_bzero(&options->mount.client.key, sizeof(struct key));
}

int options_set_source(struct options *options, const char *source, struct failure *failure)
{
	const char *colon = strstr(source, ":/");

	if (!strncasecmp(source, "rdma://", 7) || !strncasecmp(source, "tcp://", 6))
		return fail(failure, -EINVAL,
		            "the source is HOST:/EXPORT; a URL goes in -o path=%.200s", source);
	if (!colon || colon == source)
		return fail(failure, -EINVAL,
		            "'%.200s' is not HOST:/EXPORT, such as store:/data or store:/", source);
	if ((size_t)(colon - source) >= sizeof(options->host) || strlen(colon) > NET_TARGET_MAX)
		return fail(failure, -ENAMETOOLONG, "the source is too long");
	snprintf(options->host, sizeof(options->host), "%.*s", (int)(colon - source), source);
	options->mount.source = source;
	options->mount.client.target = colon + 1;
	return 0;
}

/* A section names an IPv6 address without its brackets. */
static bool names_host(const char *name, const char *host)
{
	size_t length = strlen(name);

	return !strcasecmp(name, host) || (host[0] == '[' && !strncasecmp(name, host + 1, length) &&
	                                   !strcmp(host + 1 + length, "]"));
}

/* A section named for a source, a URL, a pattern or a list would never apply. */
static bool could_be_host(const char *name)
{
	const char *colon = strchr(name, ':');

	return !strpbrk(name, "/*?,= \t") && !(colon && !colon[1]);
}

static int check_section(const struct config *config, const struct config_section *section,
                         struct failure *failure)
{
	static const char *const kinds[] = {"defaults", "server"};
	int kind = config_section_kind(config, section, kinds, ARRAY_SIZE(kinds), failure);
	struct options scratch;

	if (kind < 0)
		return kind;
	if (kind == 0 ? *section->name : !*section->name)
		return config_fail(config, section->line, failure,
		                   "a section here is [defaults] or [server HOST]");
	if (!could_be_host(section->name))
		return config_fail(config, section->line, failure,
		                   "'%.80s' is not one host; for store:/data, write [server store]",
		                   section->name);
	options_init(&scratch);

	int error = config_apply(config, section, keys, &scratch, failure);

	options_fini(&scratch);
	return error;
}

int options_apply_config(struct options *options, const struct config *config,
                         struct failure *failure)
{
	const struct config_section *defaults = NULL, *own = NULL;
	int error = 0;

	for (size_t i = 0; !error && i < config->section_count; i++) {
		const struct config_section *section = &config->sections[i];

		error = check_section(config, section, failure);
		if (!*section->name)
			defaults = section;
		else if (!error && names_host(section->name, options->host) && own)
			error = config_fail(config, section->line, failure,
			                    "this section repeats the one on line %u", own->line);
		else if (names_host(section->name, options->host))
			own = section;
	}
	if (!error && defaults)
		error = config_apply(config, defaults, keys, options, failure);
	if (!error && own)
		error = config_apply(config, own, keys, options, failure);
	return error;
}

int options_read_config(struct options *options, const char *path, struct failure *failure)
{
	char *usual = path_of_config("client.conf");
	struct config config;
	int error = config_read(&config, path ? path : usual, failure);

	if (!error)
		error = options_apply_config(options, &config, failure);
	config_fini(&config);
	free(usual);
	return error == -ENOENT && !path ? 0 : error;
}

/* Cuts the next option off the list. As in fstab, double quotes protect commas. */
static char *take_option(char **list, bool *open_quote)
{
	char *option = *list, *out = option, *at = option;

	for (*open_quote = false; *at && (*at != ',' || *open_quote); at++) {
		if (*at == '"')
			*open_quote = !*open_quote;
		else
			*out++ = *at;
	}
	*list = at + (*at == ',');
	*out = '\0';
	return option;
}

/* An entry that ends in "=" or "-" stands for all that begin so. */
static bool is_among(const char *option, const char *const *list)
{
	for (; *list; list++) {
		size_t length = strlen(*list);

		if (!strncasecmp(option, *list, length + !strchr("=-", (*list)[length - 1])))
			return true;
	}
	return false;
}

/* Those that mean nothing to FUSE, or that a remount brings from the mount table. */
static bool is_for_others(const char *option)
{
	static const char *const list[] = {
		"x-",         "comment=", "user=",    "user_id=", "group_id=",
		"subtype=",   "helper=",  "uhelper=", "seclabel", "iversion",
		"noiversion", "mand",     "nomand",   "silent",   "loud",
		"nousers",    "noowner",  "nogroup",  NULL};

	return !*option || is_among(option, list);
}

static bool is_label(const char *option)
{
	static const char *const list[] = {
		"context=", "fscontext=", "defcontext=", "rootcontext=", NULL};

	return is_among(option, list);
}

/* The kernel wants its commas quoted, and libfuse wants them escaped. */
static void add_label(struct options *options, char *option)
{
	const char *name = strsep(&option, "=");
	char *quoted = xasprintf("%s=\"%s\"", name, option);

	REQUIRE(fuse_opt_add_opt_escaped(&options->labels, quoted) == 0);
	options->mount.labels = options->labels;
	free(quoted);
}

static int apply_option(struct config_filler *filler, char *option, bool sloppy,
                        struct failure *failure)
{
	const char *name = strsep(&option, "=");
	const struct config_key *key = config_find_key(keys, name);

	if (!key && sloppy)
		return 0;
	if (!key)
		return config_fail_unknown(keys, "mount option", name, failure);

	bool is_switch = key->store == config_store_switch || key->store == store_off ||
	                 key->store == store_hard || key->store == store_elsewhere;

	/* The last one wins, since mount(8) puts its command line after fstab's options. */
	if (!key->repeatable)
		filler->seen &= ~(UINT64_C(1) << (key - keys));
	return config_fill(filler, name, option ? option : is_switch ? "yes" : "", failure);
}

int options_apply_list(struct options *options, const char *list, bool sloppy,
                       struct failure *failure)
{
	struct config_filler filler = {.keys = keys, .target = options};
	char *copy = xstrdup(list ? list : ""), *rest = copy;
	int error = 0;

	while (!error && *rest) {
		bool open_quote;
		char *option = take_option(&rest, &open_quote);

		if (open_quote)
			error = fail(failure, -EINVAL, "a quote in the options is not closed");
		else if (!strcmp(option, "remount"))
			options->remount = true;
		else if (is_label(option))
			add_label(options, option);
		else if (!is_for_others(option))
			error = apply_option(&filler, option, sloppy, failure);
	}
	free(copy);
	return error;
}

/* Given one of the two, the other keeps in step. */
static int derive_timing(struct options *options, struct failure *failure)
{
	struct client_config *client = &options->mount.client;
	unsigned beat_ms = options->heartbeat_ms, timeout_ms = options->path_timeout_ms;

	if (!beat_ms)
		beat_ms = MIN(client->heartbeat_ms,
		              timeout_ms ? timeout_ms / HEARTBEATS_PER_TIMEOUT : UINT_MAX);
	if (!timeout_ms)
		timeout_ms = MAX(client->path_timeout_ms, beat_ms * HEARTBEATS_PER_TIMEOUT);
	if (timeout_ms <= beat_ms)
		return fail(failure, -EINVAL, "path_timeout (%ums) must be over heartbeat (%ums)",
		            timeout_ms, beat_ms);
	client->heartbeat_ms = beat_ms;
	client->path_timeout_ms = timeout_ms;
	return 0;
}

/* One rail's missing name should not keep a machine from mounting over the other. */
static int resolve_paths(struct options *options, struct failure *failure)
{
	unsigned kept = 0;

	for (unsigned i = 0; i < options->mount.client.path_count; i++) {
		struct url *url = &options->paths[i];

		if (url_resolve(url, failure)) {
			failure_set(&options->left_out, "%s%s%s is left out: %s",
			            options->left_out.text, *options->left_out.text ? "; " : "",
			            url->text, failure->text);
			continue;
		}
		for (unsigned j = 0; j < kept; j++)
			if (url_equal(&options->paths[j], url))
				return fail(failure, -EINVAL, "%s and %s are the same path",
				            options->paths[j].text, url->text);
		options->paths[kept++] = *url;
	}
	options->mount.client.path_count = kept;
	return kept ? 0 : -EHOSTUNREACH;
}

int options_finish(struct options *options, struct failure *failure)
{
	struct client_config *client = &options->mount.client;
	int error = derive_timing(options, failure);

	options->mount.read_only |= client->cache == CACHE_STATIC;
	client->opens_devices = options->mount.dev;
	client->paths = options->paths;
	client->discover = !client->path_count;
	if (!error && client->discover) {
		char *text = xasprintf("tcp://%s", options->host);

		error = url_parse(&options->paths[client->path_count++], text, failure);
		free(text);
	}
	return error ? error : resolve_paths(options, failure);
}
