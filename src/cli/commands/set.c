#include <limits.h>

#include "cli/commands/command.h"
#include "cli/commands/probe.h"
#include "cli/control/mounts.h"
#include "cli/options.h"
#include "util/key/keyfile.h"

struct changes {
	enum policy policy; /* POLICY_COUNT to leave it */
	char *key_file;
};

static const struct config_key keys[] = {
	{"policy", options_store_policy, offsetof(struct changes, policy), 0, 0, false},
	{"key_file", config_store_path, offsetof(struct changes, key_file), 0, 0, false},
	{0},
};

static int parse_changes(char **words, struct changes *changes, struct failure *failure)
{
	struct config_filler filler = {.keys = keys, .target = changes};
	int error = 0;

	for (; !error && *words; words++) {
		char *value = *words;
		const char *name = strsep(&value, "=");

		if (config_find_key(keys, name))
			error = config_fill(&filler, name, value ? value : "", failure);
		else
			error = fail(failure, -EINVAL,
			             "cannot set '%s': a running mount takes policy= and key_file=",
			             name);
	}
	return error;
}

/* A key that the server refuses would take every path down, so it is tried on the side first. In an
 * outage there is nothing to lose, and the new key may be the cure. */
static int try_key(const struct mounted *mounted, const struct key *key, struct failure *failure)
{
	json_t *status = mounted_status(mounted), *path;
	const char *colon = strstr(mounted->source, ":/");
	struct client_config config;
	struct probe probe = {0};
	struct url url;
	size_t i;

	client_config_init(&config);
	config.target = colon ? colon + 1 : "/";
	config.key = *key;
	json_array_foreach(json_object_get(status, "paths"), i, path) {
		if (strcmp(json_get_text(path, "state"), "connected") ||
		    url_parse(&url, json_get_text(path, "url"), failure) ||
		    url_resolve(&url, failure))
			continue;
		config.encrypt = *json_get_text(path, "cipher");
		probe_path(&config, &url, PROBE_CONNECTED, &probe);
		if (!probe.error || probe.error == -EACCES)
			break;
	}
	json_decref(status);
	if (probe.error)
		return fail(failure, probe.error, "%s keeps its key, since the new one failed: %s",
		            mounted->directory, probe.failure.text);
	return 0;
}

static int apply(const struct mounted *mounted, const struct changes *changes,
                 struct failure *failure)
{
	struct key key;

	if (changes->key_file &&
	    (keyfile_read(changes->key_file, &key, failure) || try_key(mounted, &key, failure)))
		return -EINVAL;

	json_t *request = json_pack("{ss}", "command", "set");

	if (changes->key_file)
		json_object_set_new(request, "key", json_hex(&key, sizeof(key)));
	if (changes->policy != POLICY_COUNT)
		json_set_text(request, "policy", policy_name(changes->policy));
	return mounted_call(mounted, request, NULL, NULL, failure);
}

static int run(const struct invocation *invocation)
{
	struct changes changes = {.policy = POLICY_COUNT};
	struct mounts mounts = {0};
	int status = EXIT_SUCCESS;
	struct failure failure;

	if (parse_changes(invocation->operands + 1, &changes, &failure))
		status = usage_error(invocation->name, "%s", failure.text);
	else if (mounts_select(&mounts, invocation->operands[0], false, &failure) ||
	         apply(mounts.all, &changes, &failure))
		status = command_failed(&failure);
	mounts_fini(&mounts);
	free(changes.key_file);
	return status;
}

const struct command set_command = {
	.name = "set",
	.operands = "DIR NAME=VALUE...",
	.summary = "Change a mount's policy or key while it runs",
	.details =
		"  policy=NAME    round-robin, min-inflight or min-latency\n"
		"  key_file=FILE  reconnect every path with this key, if the server accepts it\n",
	.example = "plaitfs set /mnt/data policy=min-latency",
	.least_operands = 2,
	.most_operands = INT_MAX,
	.run = run,
};
