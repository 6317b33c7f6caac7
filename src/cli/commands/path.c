#include "cli/commands/command.h"
#include "cli/control/mounts.h"
#include "util/address/url.h"
#include "util/text/spelling.h"

static const char *const actions[] = {"add", "remove", "disconnect", "reconnect"};

static json_t *make_request(const char *action, const struct url *url)
{
	json_t *addresses = json_array();
	char text[ADDRESS_TEXT_MAX];

	for (unsigned i = 0; i < url->address_count; i++)
		json_array_append_new(addresses,
		                      json_text(address_format(&url->addresses[i], text)));
	return json_pack("{ss ss so so}", "command", "path", "action", action, "url",
	                 json_text(url->text), "addresses", addresses);
}

static int reconnect_all(const struct mounted *mounted, struct failure *failure)
{
	json_t *status, *path;
	size_t i;
	int error = mounted_call(mounted, json_pack("{ss}", "command", "status"), &status, NULL,
	                         failure);

	json_array_foreach(json_object_get(status, "paths"), i, path)
		if (!error)
			error = mounted_call(mounted,
			                     json_pack("{ss ss sO}", "command", "path", "action",
			                               "reconnect", "url",
			                               json_object_get(path, "url")),
			                     NULL, NULL, failure);
	json_decref(status);
	return error;
}

static int run(const struct invocation *invocation)
{
	struct failure failure;
	struct mounts mounts;
	struct url url;
	int action = spelling_choose("action", invocation->operands[0], actions,
	                             ARRAY_SIZE(actions), &failure);

	const char *text = invocation->operands[2];

	if (action >= 0 && !text && strcmp(actions[action], "reconnect") != 0)
		return usage_error(invocation->name, "expected %s DIR URL", actions[action]);
	if (action < 0 || (text && url_parse(&url, text, &failure)))
		return usage_error(invocation->name, "%s", failure.text);
	/* A path that is there already can be named even when DNS has forgotten it. */
	if (text && url_resolve(&url, &failure) && action == 0)
		return command_failed(&failure);

	int error = mounts_select(&mounts, invocation->operands[1], false, &failure);

	if (!error)
		error = text ? mounted_call(mounts.all, make_request(actions[action], &url), NULL,
		                            NULL, &failure)
		             : reconnect_all(mounts.all, &failure);
	mounts_fini(&mounts);
	return error ? command_failed(&failure) : EXIT_SUCCESS;
}

const struct command path_command = {
	.name = "path",
	.operands = "add|remove|disconnect|reconnect DIR [URL]",
	.summary = "Change a mount's paths while it runs",
	.details = "Calls in flight move to the other paths. It does not wait for a path to\n"
		   "connect: plaitfs status shows the result. Reconnecting adopts a changed\n"
		   "queue depth, and with no URL is done to every path.\n",
	.example = "plaitfs path add /mnt/data rdma://store-ib1",
	.least_operands = 2,
	.most_operands = 3,
	.run = run,
};
