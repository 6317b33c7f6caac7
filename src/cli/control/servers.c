#include "cli/control/servers.h"

#include <stdlib.h>
#include <unistd.h>

uid_t servers_owner(void)
{
	return geteuid() ? geteuid() : CONTROL_ANY_USER;
}

void servers_ask(struct servers *servers, const char *command)
{
	json_t *request = json_pack("{ss}", "command", command);
	struct control_address *addresses;
	size_t count = control_list(CONTROL_SERVER, &addresses);
	bool denied = false;

	*servers = (struct servers){.all = xcalloc(count + 1, sizeof(*servers->all))};
	while (count--) {
		struct server_answer answer = {.address = addresses[count]};
		struct failure failure;
		int error = control_call(&answer.address, servers_owner(), request, &answer.reply,
		                         &answer.pid, &failure);

		if (!error)
			servers->all[servers->count++] = answer;
		else if (error == -EACCES)
			denied = true;
		else if (error != -ECONNREFUSED)
			servers->error = fail(&servers->failure, error, "plaitfsd (process %d): %s",
			                      answer.pid, failure.text);
	}
	if (!servers->count && !servers->error)
		servers->error =
			denied ? fail(&servers->failure, -EACCES,
		                      "plaitfsd answers only its own user and root")
			       : fail(&servers->failure, -ESRCH,
		                      "no plaitfsd is running here; run this on the server");
	free(addresses);
	json_decref(request);
}

void servers_fini(struct servers *servers)
{
	for (size_t i = 0; i < servers->count; i++)
		json_decref(servers->all[i].reply);
	free(servers->all);
}
