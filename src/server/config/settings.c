/* Settings made ready for use, with keys read and names resolved, and the questions they answer. */
#include <stdlib.h>
#include <string.h>

#include "server/config/internal.h"
#include "util/files.h"
#include "util/key/keyfile.h"
#include "util/log.h"

static struct settings *settings_for_directory(const struct arguments *arguments)
{
	struct settings *settings = settings_new();
	struct access_rule rule = settings_default_access_rule();

	rule.rights.read_only = arguments->read_only;
	rule.rights.root_squash = !arguments->no_root_squash;
	settings->exports = xcalloc(1, sizeof(*settings->exports));
	settings->export_count = 1;
	settings->exports->name = xstrdup("");
	settings->exports->directory = path_absolute(NULL, arguments->directory);
	settings_add_access_rule(
		settings->exports, &rule, "",
		arguments->key_file ? path_absolute(NULL, arguments->key_file) : NULL, 0);
	return settings;
}

int settings_override(struct settings *settings, const struct arguments *arguments,
                      struct failure *failure)
{
	struct config_filler filler = {.keys = settings_server_keys, .target = settings};
	const char *const given[][2] = {{"state_dir", arguments->state_dir},
	                                {"queue_depth", arguments->queue_depth},
	                                {"threads", arguments->threads}};
	int error = 0;

	if (arguments->listen_count)
		settings->listen_count = 0;
	for (unsigned i = 0; !error && i < arguments->listen_count; i++)
		error = config_fill(&filler, "listen", arguments->listen[i], failure);
	for (size_t i = 0; !error && i < ARRAY_SIZE(given); i++)
		if (given[i][1])
			error = config_fill(&filler, given[i][0], given[i][1], failure);
	for (unsigned i = 0; i < settings->export_count; i++)
		for (unsigned j = 0; j < settings->exports[i].rule_count; j++)
			settings->exports[i].rules[j].encrypt |= arguments->encrypt;
	return error;
}

/* A missing default key is made at the start, and never by a reload, which would lock out every
 * client that has the old one. */
static int read_key(struct access_rule *rule, const struct arguments *arguments, bool starting,
                    struct failure *failure)
{
	int error = keyfile_read(rule->key_file, &rule->key, failure);
	char *usual = keyfile_default_path();
	bool is_default = !strcmp(rule->key_file, usual);

	free(usual);
	if (error != -ENOENT || !starting || !is_default)
		return error;
	if (arguments->check)
		return 0;
	error = keyfile_create(rule->key_file, failure);
	if (!error)
		log_info("made the key %s; copy it to each client, keeping its mode 0600",
		         rule->key_file);
	return error && error != -EEXIST ? error
	                                 : keyfile_read(rule->key_file, &rule->key, failure);
}

static int read_keys(struct settings *settings, const struct config *config,
                     const struct arguments *arguments, bool starting, struct failure *failure)
{
	for (unsigned i = 0; i < settings->export_count; i++) {
		for (unsigned j = 0; j < settings->exports[i].rule_count; j++) {
			struct access_rule *rule = &settings->exports[i].rules[j];
			int error = read_key(rule, arguments, starting, failure);

			if (error)
				return rule->line ? config_fail_at(config, rule->line, failure)
				                  : error;
			rule->fingerprint = key_fingerprint(&rule->key);
		}
	}
	return 0;
}

static bool same_listeners(const struct settings *a, const struct settings *b)
{
	bool same = a->listen_count == b->listen_count;

	for (unsigned i = 0; same && i < a->listen_count; i++)
		same = url_equal(&a->listen[i], &b->listen[i]);
	return same;
}

static void note_restart(bool same, const char *key)
{
	if (!same)
		log_warning("the change to %s takes effect at the next restart", key);
}

static bool is_number(const struct config_key *key)
{
	return key->store == config_store_count || key->store == config_store_size ||
	       key->store == config_store_time;
}

static bool follows_reload(const struct config_key *key)
{
	return !strcmp(key->name, "max_open_files") || !strcmp(key->name, "max_locks") ||
	       !strcmp(key->name, "max_watches");
}

/* Puts back what only a restart can change. */
static void keep_fixed(struct settings *settings, const struct settings *running)
{
	note_restart(same_listeners(settings, running), "listen");
	memcpy(settings->listen, running->listen, sizeof(settings->listen));
	settings->listen_count = running->listen_count;
	note_restart(!strcmp(settings->state_dir, running->state_dir), "state_dir");
	free(settings->state_dir);
	settings->state_dir = xstrdup(running->state_dir);

	for (const struct config_key *key = settings_server_keys; key->name; key++) {
		if (!is_number(key) || follows_reload(key))
			continue;

		void *field = (char *)settings + key->offset;
		const void *old = (const char *)running + key->offset;

		note_restart(!memcmp(field, old, sizeof(unsigned)), key->name);
		memcpy(field, old, sizeof(unsigned));
	}
}

static int read_config(struct config *config, const struct arguments *arguments,
                       struct settings **settings, struct failure *failure)
{
	char *path = arguments->config_file ? xstrdup(arguments->config_file)
	                                    : path_of_config("server.conf");
	int error = config_read(config, path, failure);

	if (error == -ENOENT && !arguments->config_file)
		failure_set(failure, "there is no %s; write one, or run: plaitfsd DIRECTORY", path);
	error = error ? error : settings_parse(config, settings, failure);
	if (!error && !(*settings)->export_count)
		error = fail(failure, -EINVAL, "%s has no [export NAME] section", path);
	free(path);
	return error;
}

int settings_load(const struct arguments *arguments, const struct settings *running,
                  struct settings **loaded, struct failure *failure)
{
	struct settings *settings = NULL;
	struct config config = {0};
	int error = 0;

	if (arguments->directory)
		settings = settings_for_directory(arguments);
	else
		error = read_config(&config, arguments, &settings, failure);
	error = error ? error : settings_override(settings, arguments, failure);
	for (unsigned i = 0; !error && !running && i < settings->listen_count; i++)
		error = url_resolve(&settings->listen[i], failure);
	error = error ? error : read_keys(settings, &config, arguments, !running, failure);
	config_fini(&config);
	if (error) {
		settings_free(settings);
		return error;
	}
	if (running)
		keep_fixed(settings, running);
	for (unsigned i = 0; running && i < settings->export_count; i++)
		warn_of_default_key(&settings->exports[i]);
	*loaded = settings;
	return 0;
}

void settings_free(struct settings *settings)
{
	if (!settings)
		return;
	for (unsigned i = 0; i < settings->export_count; i++) {
		struct export_settings *export = &settings->exports[i];

		for (unsigned j = 0; j < export->rule_count; j++) {
			free(export->rules[j].name);
			free(export->rules[j].key_file);
			free(export->rules[j].clients);
			explicit_bzero(&export->rules[j].key, sizeof(struct key));
		}
		free(export->rules);
		free(export->name);
		free(export->directory);
	}
	free(settings->exports);
	free(settings->state_dir);
	free(settings);
}

const struct export_settings *settings_find_export(const struct settings *settings,
                                                   const char *target, const char **subdirectory)
{
	target += strspn(target, "/");
	for (unsigned i = 0; i < settings->export_count; i++) {
		const char *name = settings->exports[i].name;
		size_t length = strlen(name);

		if (length && (strcspn(target, "/") != length || strncmp(target, name, length)))
			continue;
		*subdirectory = target + length + strspn(target + length, "/");
		return &settings->exports[i];
	}
	return NULL;
}

bool access_rule_admits(const struct access_rule *rule, const union address *client)
{
	for (unsigned i = 0; i < rule->client_count; i++)
		if (subnet_contains(&rule->clients[i], client))
			return true;
	return !rule->client_count;
}

const struct access_rule *settings_find_access_rule(const struct export_settings *export,
                                                    const struct key *key,
                                                    const union address *client)
{
	for (unsigned i = 0; i < export->rule_count; i++) {
		const struct access_rule *rule = &export->rules[i];

		if (secret_equal(&rule->key, key, sizeof(*key)) && access_rule_admits(rule, client))
			return rule;
	}
	return NULL;
}

bool export_admits(const struct export_settings *export, const char *fingerprint,
                   const union address *client)
{
	for (unsigned i = 0; export && i < export->rule_count; i++)
		if (!strcmp(export->rules[i].fingerprint.text, fingerprint) &&
		    (!client || access_rule_admits(&export->rules[i], client)))
			return true;
	return false;
}

const struct export_settings *settings_find_export_for_key(const struct settings *settings,
                                                           const char *fingerprint,
                                                           const union address *client)
{
	for (unsigned i = 0; i < settings->export_count; i++)
		if (export_admits(&settings->exports[i], fingerprint, client))
			return &settings->exports[i];
	return NULL;
}
