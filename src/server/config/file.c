/* The text of server.conf, made into settings.
 *
 * An export's access rules are those of the [access] sections that name it, in order, and then its
 * own. So where several have one key, the specific ones come first. */
#include <limits.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "server/config/internal.h"
#include "util/files.h"
#include "util/key/keyfile.h"
#include "util/text/spelling.h"

#define ID_MAX (NO_ID - 1)
#define HOUR_MS 3600000

enum kind {
	KIND_SERVER,
	KIND_EXPORT,
	KIND_ACCESS
};

static const char *const kinds[] = {"server", "export", "access"};

/* An [export] or [access] section, on its way to being an access rule for each of its key files. */
struct draft {
	struct export_settings export;
	struct access_rule rule;
};

static int store_listen(const struct config_value *value, struct failure *failure)
{
	struct settings *settings = value->field;
	struct url *url = &settings->listen[settings->listen_count];

	if (settings->listen_count == SETTINGS_LISTEN_MAX)
		return fail(failure, -EINVAL, "listen may be given %u times at most",
		            SETTINGS_LISTEN_MAX);
	if (url_parse(url, value->text, failure))
		return -EINVAL;
	if (url->from.any.sa_family)
		return fail(failure, -EINVAL, "?from= is for a client's paths, not for listen");
	for (const struct url *other = settings->listen; other < url; other++)
		if (url_equal(other, url))
			return fail(failure, -EINVAL, "listen names %s twice", url->text);
	settings->listen_count++;
	return 0;
}

static int store_clients(const struct config_value *value, struct failure *failure)
{
	struct access_rule *model = value->field;
	char *list = xstrdup(value->text), *rest = list, *word;
	unsigned before = model->client_count = value->first ? 0 : model->client_count;
	int error = 0;

	model->clients =
		xrealloc(model->clients, (before + strlen(list) / 2 + 2) * sizeof(struct subnet));
	while (!error && (word = strtok_r(rest, ", \t", &rest))) {
		bool everyone = !strcmp(word, "*");

		if (everyone)
			subnet_parse(&model->clients[model->client_count++], "::/0", failure);
		error = subnet_parse(&model->clients[model->client_count++],
		                     everyone ? "0.0.0.0/0" : word, failure);
	}
	free(list);
	if (!error && model->client_count == before)
		return fail(failure, -EINVAL, "clients needs a value");
	return error;
}

/* These keys are picked out of the section by name afterwards. */
static int store_later(const struct config_value *value, struct failure *failure)
{
	return 0;
}

#define SERVER(field) offsetof(struct settings, field)
#define DRAFT(field) offsetof(struct draft, field)

const struct config_key settings_server_keys[] = {
	{"listen", store_listen, 0, 0, 0, true},
	{"tos", config_store_count, SERVER(tos), 0, UINT8_MAX, false},
	{"state_dir", config_store_path, SERVER(state_dir), 0, 0, false},
	{"queue_depth", config_store_count, SERVER(queue_depth), 1, NET_QUEUE_DEPTH_MAX, false},
	{"threads", config_store_count, SERVER(threads), 1, SETTINGS_THREADS_MAX, false},
	{"buffer_memory", config_store_size, SERVER(buffer_memory), 4 * NET_TRANSFER_MIN,
         1024 * MIB, false},
	{"session_timeout", config_store_time, SERVER(session_timeout_ms), 500, 24 * HOUR_MS,
         false},
	{"grace_period", config_store_time, SERVER(grace_period_ms), 0, HOUR_MS, false},
	{"handshake_timeout", config_store_time, SERVER(handshake_timeout_ms), 100, 600000, false},
	{"max_connections", config_store_count, SERVER(max_connections), 1, 1000000, false},
	{"max_handshakes", config_store_count, SERVER(max_handshakes), 1, 1000000, false},
	{"max_sessions", config_store_count, SERVER(max_sessions), 1, 1000000, false},
	{"max_open_files", config_store_count, SERVER(max_open_files), 1, INT_MAX, false},
	{"max_locks", config_store_count, SERVER(max_locks), 1, INT_MAX, false},
	{"max_watches", config_store_count, SERVER(max_watches), 0, INT_MAX, false},
	{"max_message_size", config_store_size, SERVER(max_message_size), NET_TRANSFER_MIN,
         NET_TRANSFER_MAX, false},
	{0},
};

/* clang-format off */
#define RULE_KEYS                                                                           \
	{"key_file", store_later, 0, 0, 0, true},                                           \
	{"clients", store_clients, DRAFT(rule), 0, 0, true},                               \
	{"encrypt", config_store_switch, DRAFT(rule.encrypt), 0, 0, false},                 \
	{"read_only", config_store_switch, DRAFT(rule.rights.read_only), 0, 0, false},      \
	{"root_squash", config_store_switch, DRAFT(rule.rights.root_squash), 0, 0, false},  \
	{"all_squash", config_store_switch, DRAFT(rule.rights.all_squash), 0, 0, false},    \
	{"anon_uid", config_store_count, DRAFT(rule.rights.anon_uid), 0, ID_MAX, false},    \
	{"anon_gid", config_store_count, DRAFT(rule.rights.anon_gid), 0, ID_MAX, false}
/* clang-format on */

static const struct config_key export_keys[] = {
	{"directory", config_store_path, DRAFT(export.directory), 0, 0, false},
	{"require_mountpoint", config_store_switch, DRAFT(export.require_mountpoint), 0, 0, false},
	{"direct_io", config_store_switch, DRAFT(export.direct_io), 0, 0, false},
	RULE_KEYS,
	{0},
};

static const struct config_key access_keys[] = {
	{"export", store_later, 0, 0, 0, true},
	RULE_KEYS,
	{0},
};

struct settings *settings_new(void)
{
	struct settings *settings = xmalloc(sizeof(*settings));
	cpu_set_t cpus;
	int cores = sched_getaffinity(0, sizeof(cpus), &cpus) ? CPU_SETSIZE : CPU_COUNT(&cpus);

	*settings = (struct settings){
		.state_dir = path_of_state(),
		.queue_depth = NET_QUEUE_DEPTH_DEFAULT,
		.threads = (unsigned)MIN(MAX(cores / 2, MIN(cores, 2)), 8),
		.session_timeout_ms = 60000,
		.grace_period_ms = 5000,
		.handshake_timeout_ms = 5000,
		.max_connections = 16384,
		.max_handshakes = 256,
		.max_sessions = 1024,
		.max_message_size = NET_TRANSFER_MAX,
		.buffer_memory = 32 * MIB,
		.max_open_files = 65536,
		.max_locks = 65536,
		.max_watches = 65536,
	};
	return settings;
}

struct access_rule settings_default_access_rule(void)
{
	return (struct access_rule){
		.rights = {.root_squash = true, .anon_uid = NOBODY_ID, .anon_gid = NOBODY_ID}};
}

static struct access_rule copy_access_rule(const struct access_rule *model)
{
	struct access_rule copy = *model;

	copy.clients = xmemdup(model->clients, model->client_count * sizeof(*model->clients));
	return copy;
}

void settings_add_access_rule(struct export_settings *export, const struct access_rule *model,
                              const char *name, char *key_file, unsigned line)
{
	export->rules = xrealloc(export->rules, (export->rule_count + 1) * sizeof(*model));

	struct access_rule *rule = &export->rules[export->rule_count++];

	*rule = copy_access_rule(model);
	rule->name = xstrdup(name);
	rule->key_file = key_file ? key_file : keyfile_default_path();
	rule->line = line;
}

/* Adds an access rule for each key_file in the section, and returns how many. */
static int add_access_rules(const struct config *config, const struct config_section *section,
                            const char *name, const struct access_rule *model,
                            struct export_settings *export, struct failure *failure)
{
	int added = 0;

	for (size_t i = 0; i < section->entry_count; i++) {
		const struct config_entry *entry = &section->entries[i];

		if (strcasecmp(entry->key, "key_file"))
			continue;
		if (export->rule_count == NET_KEYS_MAX)
			return config_fail(config, entry->line, failure,
			                   "an export may have %u keys at most", NET_KEYS_MAX);
		settings_add_access_rule(export, model, name,
		                         path_absolute(config->directory, entry->value),
		                         entry->line);
		added++;
	}
	return added;
}

static bool is_kind(const struct config_section *section, enum kind kind)
{
	return !strcasecmp(section->kind, kinds[kind]);
}

/* "data" and "/data" are one name, and "/" is the empty one. */
static const char *export_name(const char *text)
{
	return text + (*text == '/');
}

static bool names_export(const struct config_section *access, const char *name)
{
	for (size_t i = 0; i < access->entry_count; i++)
		if (!strcasecmp(access->entries[i].key, "export") &&
		    !strcmp(export_name(access->entries[i].value), name))
			return true;
	return false;
}

/* Each [access] section starts from the export's own rights. */
static int add_section_rules(const struct config *config, const struct access_rule *inherited,
                             struct export_settings *export, struct failure *failure)
{
	for (size_t i = 0; i < config->section_count; i++) {
		const struct config_section *access = &config->sections[i];

		if (!is_kind(access, KIND_ACCESS) || !names_export(access, export->name))
			continue;

		struct draft draft = {.rule = copy_access_rule(inherited)};
		int result = config_apply(config, access, access_keys, &draft, failure);

		if (!result)
			result = add_access_rules(config, access, access->name, &draft.rule, export,
			                          failure);
		free(draft.rule.clients);
		if (result < 0)
			return result;
	}
	return 0;
}

static const char *export_name_problem(const struct settings *settings, const char *given)
{
	const char *name = export_name(given);

	if (!*given)
		return "an export needs a name, as in [export data]";
	if (strchr(name, '/') || !strcmp(name, ".") || !strcmp(name, "..") ||
	    strlen(name) > NAME_MAX)
		return "an export's name is one word of a path, as in [export data]";
	if (settings->export_count && (!*name || !*settings->exports[0].name))
		return "[export /] must be the only export";
	if (settings->export_count == SETTINGS_EXPORTS_MAX)
		return "there are too many exports";
	for (unsigned i = 0; i < settings->export_count; i++)
		if (!strcmp(settings->exports[i].name, name))
			return "there is already an export with this name";
	return NULL;
}

static int read_export(const struct config *config, const struct config_section *section,
                       struct settings *settings, struct failure *failure)
{
	const char *problem = export_name_problem(settings, section->name);

	if (problem)
		return config_fail(config, section->line, failure, "%s", problem);

	struct draft draft = {.export.name = xstrdup(export_name(section->name)),
	                      .rule = settings_default_access_rule()};
	int result = config_apply(config, section, export_keys, &draft, failure);

	if (!result && !draft.export.directory)
		result =
			config_fail(config, section->line, failure, "this export has no directory");
	if (!result)
		result = add_section_rules(config, &draft.rule, &draft.export, failure);
	if (!result)
		result = add_access_rules(config, section, "", &draft.rule, &draft.export, failure);
	draft.export.has_only_access_keys = !result && draft.export.rule_count;
	if (!draft.export.rule_count)
		settings_add_access_rule(&draft.export, &draft.rule, "", NULL, section->line);
	free(draft.rule.clients);
	settings->exports =
		xrealloc(settings->exports, (settings->export_count + 1) * sizeof(draft.export));
	settings->exports[settings->export_count++] = draft.export;
	return MIN(result, 0);
}

static int check_export_exists(const struct config *config, const struct config_entry *entry,
                               struct failure *failure)
{
	struct spelling spelling = {.word = entry->value, .nearest = NULL};

	for (size_t i = 0; i < config->section_count; i++) {
		const struct config_section *section = &config->sections[i];

		if (!is_kind(section, KIND_EXPORT))
			continue;
		if (!strcmp(export_name(section->name), export_name(entry->value)))
			return 0;
		spelling_consider(&spelling, section->name);
	}
	if (!spelling.nearest)
		return config_fail(config, entry->line, failure, "there is no [export] section");
	return config_fail(config, entry->line, failure, "there is no export '%.80s'%s",
	                   entry->value, spelling_hint(&spelling, "").text);
}

/* The section takes effect through the exports that it names. */
static int check_access(const struct config *config, const struct config_section *section,
                        struct failure *failure)
{
	struct draft draft = {0};
	int error = config_apply(config, section, access_keys, &draft, failure);

	free(draft.rule.clients);
	for (size_t i = 0; !error && i < section->entry_count; i++)
		if (!strcasecmp(section->entries[i].key, "export"))
			error = check_export_exists(config, &section->entries[i], failure);
	if (!error && (!*section->name || config_line_of(section, "export") == section->line ||
	               config_line_of(section, "key_file") == section->line))
		return config_fail(config, section->line, failure,
		                   "[access NAME] needs a name, an export and a key_file");
	return error;
}

static int read_section(const struct config *config, const struct config_section *section,
                        struct settings *settings, struct failure *failure)
{
	switch (config_section_kind(config, section, kinds, ARRAY_SIZE(kinds), failure)) {
	case KIND_SERVER:
		if (*section->name)
			return config_fail(config, section->line, failure,
			                   "[server] takes no name");
		return config_apply(config, section, settings_server_keys, settings, failure);
	case KIND_EXPORT:
		return read_export(config, section, settings, failure);
	case KIND_ACCESS:
		return check_access(config, section, failure);
	default:
		return -EINVAL;
	}
}

int settings_parse(const struct config *config, struct settings **parsed, struct failure *failure)
{
	struct settings *settings = settings_new();

	for (size_t i = 0; i < config->section_count; i++) {
		if (read_section(config, &config->sections[i], settings, failure)) {
			settings_free(settings);
			return -EINVAL;
		}
	}
	*parsed = settings;
	return 0;
}
