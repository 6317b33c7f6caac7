#include <string.h>
#include <strings.h>

#include "cli/commands/command.h"
#include "cli/control/servers.h"

#define ID_PREFIX_MIN 4

static bool is_named(const json_t *client, const char *name)
{
	size_t length = strlen(name), i;
	const json_t *path;

	json_array_foreach(json_object_get(client, "paths"), i, path)
		if (!strcmp(json_get_text(path, "remote"), name))
			return true;
	return !strcmp(json_get_text(client, "label"), name) ||
	       (length >= ID_PREFIX_MIN && !strncasecmp(json_get_text(client, "id"), name, length));
}

static int evict(const struct servers *servers, const char *name, bool ban, struct failure *failure)
{
	const struct server_answer *server = NULL;
	const json_t *chosen = NULL, *client;
	size_t matches = 0, index;

	for (size_t i = 0; i < servers->count; i++) {
		json_array_foreach(json_object_get(servers->all[i].reply, "clients"), index,
		                   client) {
			if (is_named(client, name)) {
				server = &servers->all[i];
				chosen = client;
				matches++;
			}
		}
	}
	if (!matches && servers->error)
		return fail(failure, servers->error, "%s", servers->failure.text);
	if (!matches)
		return fail(failure, -ENOENT, "no client is '%s'; plaitfs clients lists them",
		            name);
	if (matches > 1)
		return fail(failure, -EINVAL,
		            "%zu clients are '%s'; give an id from plaitfs clients", matches, name);

	json_t *request = json_pack("{ss ss sb}", "command", "evict", "id",
	                            json_get_text(chosen, "id"), "ban", ban),
	       *reply;
	int error = control_call(&server->address, servers_owner(), request, &reply, NULL, failure);

	json_decref(request);
	json_decref(reply);
	return error;
}

static int run(const struct invocation *invocation)
{
	struct servers servers;
	struct failure failure;

	servers_ask(&servers, "clients");

	int error =
		evict(&servers, invocation->operands[0], invocation->flags & FLAG_BAN, &failure);

	servers_fini(&servers);
	return error ? command_failed(&failure) : EXIT_SUCCESS;
}

const struct command evict_command = {
	.name = "evict",
	.operands = "CLIENT",
	.summary = "On a server, end a client's session and free its locks",
	.details = "CLIENT is the start of an id, a name or an address, from plaitfs clients. A\n"
		   "client that is alive starts a new session, unless banned. To keep a machine\n"
		   "out for good, take its key out of server.conf.\n",
	.example = "plaitfs evict 3fa81c07",
	.flags = FLAG_BAN,
	.least_operands = 1,
	.most_operands = 1,
	.run = run,
};
