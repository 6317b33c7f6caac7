#include "client/state/state.h"

void client_announce_change(struct client *client)
{
	client_lock(client);
	client->changes++;
	pthread_cond_broadcast(&client->changed);
	client_unlock(client);
}

unsigned client_lane_count(const struct client *client)
{
	return client->lane_count;
}

struct client_lane *client_lane(struct client *client, unsigned index)
{
	return &client->lanes[index];
}

struct loop *client_lane_loop(struct client_lane *lane)
{
	return lane->loop;
}

struct pool *client_lane_pool(struct client_lane *lane)
{
	return lane->pool;
}
