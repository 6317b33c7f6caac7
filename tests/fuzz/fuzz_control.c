/* Any bytes as a request to a mount's control socket, and as a mount's reply to plaitfs top. The
 * commands are the real ones, but the linker sends their calls on the mount to the mocks here. */
#include <stdlib.h>

#include "cli/control/agent.h"
#include "cli/view/rates.h"
#include "client/stats.h"
#include "fuzz/fuzz.h"
#include "util/log.h"

MOCK(struct client *, mount_client, struct mount *mount)
{
	return NULL;
}

MOCK(const struct ring_stats *, mount_ring_stats, struct mount *mount)
{
	static struct ring_stats stats;

	return &stats;
}

MOCK(void, mount_interrupt, struct mount *mount)
{
}

MOCK(void, mount_wake, struct mount *mount)
{
}

MOCK(void, client_problem, struct client *client, struct failure *problem)
{
	failure_set(problem, "it is refused");
}

MOCK(void, mount_follow_flags, struct mount *mount, const struct mount_config *config)
{
}

MOCK(struct session *, client_session, struct client *client)
{
	return NULL;
}

MOCK(void, client_get_stats, struct client *client, uint32_t uid, struct client_stats *stats)
{
	*stats = (struct client_stats){.running_count = 1, .running[0].name = "\xff\x1b"};
}

MOCK(void, client_rdma_problem, struct client *client, struct failure *problem)
{
	failure_set(problem, "there is no device");
}

MOCK(void, session_get_status, struct session *session, struct session_status *status)
{
	*status = (struct session_status){.path_count = 1, .paths[0].cipher = ""};
}

MOCK(void, session_set_policy, struct session *session, enum policy policy)
{
	REQUIRE(policy < POLICY_COUNT);
}

MOCK(void, session_set_key, struct session *session, const struct key *key)
{
}

/* The port chooses the result, so that every error is explained. */
static int change_path(const struct url *url)
{
	REQUIRE(url->address_count <= URL_ADDRESSES_MAX);
	return -(url->port % 32);
}

MOCK(int, session_add_path, struct session *session, const struct url *url, unsigned flags)
{
	REQUIRE(url->address_count > 0);
	return change_path(url);
}

MOCK(int, session_remove_path, struct session *session, const struct url *url)
{
	return change_path(url);
}

MOCK(int, session_disconnect_path, struct session *session, const struct url *url)
{
	return change_path(url);
}

MOCK(int, session_reconnect_path, struct session *session, const struct url *url)
{
	return change_path(url);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct mount_config config = {.source = "store:/", .directory = "/mnt"};
	struct agent agent = {.config = &config};

	log_set_level(LOG_LEVEL_ERROR);

	json_t *reply = control_answer(agent_commands, &agent, (const char *)data, size);
	json_t *status = json_loadb((const char *)data, size, 0, NULL);
	char *text = json_dumps(reply, 0);

	REQUIRE(json_is_object(reply) && text);
	REQUIRE(json_object_get(status, "command") || *json_get_text(reply, "error"));
	json_decref(rates_between(reply, status, 1));
	json_decref(server_rates_between(reply, status, 1));
	free(text);
	json_decref(status);
	json_decref(reply);
	return 0;
}
