/* The paths, as the user sees and commands them. A path is connected once every lane's route is,
 * and is down as soon as one is lost; each change is logged once, whichever lane saw
 * it. */
#include <stdio.h>

#include "net/session/internal.h"
#include "util/hash.h"
#include "util/log.h"

#define for_each_path(item, session) \
	for (struct path *item = (session)->paths; item < (session)->paths + NET_PATHS_MAX; item++)

const char *path_state_name(enum path_state state)
{
	static const char *const names[PATH_STATE_COUNT] = {
		[PATH_CONNECTING] = "connecting",
		[PATH_CONNECTED] = "connected",
		[PATH_RECONNECTING] = "reconnecting",
		[PATH_DISCONNECTED] = "disconnected",
		[PATH_HALTED] = "halted",
	};

	return names[state];
}

static bool is_in_use(const struct path *path)
{
	return path->serial && path->state != PATH_DISCONNECTED && path->state != PATH_HALTED;
}

static void set_reason(char reason[REASON_MAX], const char *text)
{
	text_escape(reason, REASON_MAX, text);
}

static void log_state(const struct session *session, struct path *path, enum log_level level)
{
	/* Until a server has answered, whoever is mounting reports the failure. */
	if (!session->incarnation)
		return;
	log_line(level, "path %s: %s%s%s", path->url.text, path_state_name(path->state),
	         path->reason[0] ? ": " : "", path->reason);
	path->failure_logged = level == LOG_LEVEL_WARNING;
}

static void enter(struct session *session, struct path *path, enum path_state state,
                  const char *reason, enum log_level level)
{
	bool changed = state != path->state;

	path->state = state;
	set_reason(path->reason, reason);
	if (changed)
		log_state(session, path, level);
}

/* Makes every lane hang up, and dial again if the path is in use. */
static void renew(struct session *session, struct path *path)
{
	path->generation = ++session->generations;
	path->up_lanes = 0;
	session_wake_lanes(session);
}

static void redial(struct session *session, struct path *path, const char *reason)
{
	enter(session, path, path->was_connected ? PATH_RECONNECTING : PATH_CONNECTING, reason,
	      LOG_LEVEL_INFO);
	path->error = 0;
	path->failed_attempts = 0;
	renew(session, path);
}

static void forget(struct session *session, struct path *path)
{
	*path = (struct path){0};
	session_wake_lanes(session);
}

static struct path *find(struct session *session, const struct url *url)
{
	for_each_path(path, session)
		if (path->serial && url_equal(&path->url, url))
			return path;
	return NULL;
}

/* The entry for a path that is being added. One that nobody can see makes way. */
static struct path *find_room(struct session *session, const struct url *url)
{
	struct path *room = find(session, url);

	for_each_path(path, session)
		if (!room && !path->serial)
			room = path;
	for_each_path(path, session)
		if (!room && path_is_hidden(path))
			room = path;
	return room;
}

int session_add_path(struct session *session, const struct url *url, unsigned flags)
{
	REQUIRE(url->address_count > 0);
	pthread_mutex_lock(&session->lock);

	struct path *path = find_room(session, url);
	int error = !path ? -ENOSPC : path->serial && !path_is_hidden(path) ? -EEXIST : 0;

	if (!error) {
		*path = (struct path){.serial = ++session->serials,
		                      .url = *url,
		                      .tentative = flags & PATH_TENTATIVE};
		renew(session, path);
	}
	pthread_mutex_unlock(&session->lock);
	return error;
}

static int command(struct session *session, const struct url *url,
                   int (*action)(struct session *session, struct path *path))
{
	pthread_mutex_lock(&session->lock);

	struct path *path = find(session, url);
	int error = path ? action(session, path) : -ENOENT;

	pthread_mutex_unlock(&session->lock);
	return error;
}

static int remove_path(struct session *session, struct path *path)
{
	/* A tentative path may vanish by itself, so it is no stand-in. */
	for_each_path(other, session) {
		if (other != path && other->serial && !other->tentative) {
			log_info("path %s: removed", path->url.text);
			forget(session, path);
			return 0;
		}
	}
	return -EBUSY;
}

static int disconnect_path(struct session *session, struct path *path)
{
	enter(session, path, PATH_DISCONNECTED, "by command", LOG_LEVEL_INFO);
	renew(session, path);
	return 0;
}

static int reconnect_path(struct session *session, struct path *path)
{
	path->adopts_depth = true;
	redial(session, path, "by command");
	return 0;
}

int session_remove_path(struct session *session, const struct url *url)
{
	return command(session, url, remove_path);
}

int session_disconnect_path(struct session *session, const struct url *url)
{
	return command(session, url, disconnect_path);
}

int session_reconnect_path(struct session *session, const struct url *url)
{
	return command(session, url, reconnect_path);
}

void session_set_key(struct session *session, const struct key *key)
{
	pthread_mutex_lock(&session->lock);
	session->config.key = *key;
	for_each_path(path, session)
		if (is_in_use(path))
			redial(session, path, "the key was changed");
	pthread_mutex_unlock(&session->lock);
}

static void copy_path(struct route *route, const struct session *session, const struct path *path)
{
	if (route->serial != path->serial)
		route->counters = (struct route_counters){0};
	route->serial = path->serial;
	route->generation = path->generation;
	route->scheme = path->url.scheme;
	route->from = path->url.from;
	memcpy(route->addresses, path->url.addresses, sizeof(route->addresses));
	route->address_count = path->url.address_count;
	route->key = session->config.key;
}

static void unlock_and_tell(struct session *session, bool changed)
{
	pthread_mutex_unlock(&session->lock);
	if (changed && session->config.paths_changed)
		session->config.paths_changed(session->config.owner);
}

bool paths_apply(struct lane *lane)
{
	struct session *session = lane->session;
	unsigned to_start = 0;
	bool changed = false;

	pthread_mutex_lock(&session->lock);

	bool closing = session->closing;
	uint64_t incarnation = session->incarnation;

	for (unsigned i = 0; i < NET_PATHS_MAX && !closing; i++) {
		const struct path *path = &session->paths[i];

		if (!lane->routes[i] && path->serial)
			lane->routes[i] = route_new(lane, i);

		struct route *route = lane->routes[i];

		if (!route || route->generation == path->generation)
			continue;
		/* Status must not wait for a socket to close. */
		pthread_mutex_unlock(&session->lock);
		route_stop(route);
		pthread_mutex_lock(&session->lock);
		copy_path(route, session, path);
		if (is_in_use(path))
			to_start |= BIT(i);
		changed = true;
	}
	unlock_and_tell(session, changed && lane->index == 0);
	if (closing)
		return false;

	lane_for_each_route(route, lane) {
		if (to_start & BIT(route->index))
			route_start(route);
		else if (route->state == ROUTE_READY && route->incarnation != incarnation)
			route_fail(route, -ECONNRESET, "the server has begun this session anew");
	}
	return true;
}

/* The route's path, or NULL if the route is about to be stopped. */
static struct path *lock_path(struct route *route)
{
	struct session *session = route->lane->session;
	struct path *path = &session->paths[route->index];

	pthread_mutex_lock(&session->lock);
	return path->generation == route->generation && !session->closing ? path : NULL;
}

/* A server that lost its state directory has a new id. It is taken for the old one only where the
 * old one used to answer, and only once that answers nowhere: a path that has always led to some
 * other machine must not capture the mount during an outage. */
static int check_server(struct session *session, const struct path *path,
                        const struct net_id *server, struct failure *failure)
{
	if (!session->incarnation || net_id_equal(server, &session->server))
		return 0;

	bool replaced = path->met_server && net_id_equal(&path->server, &session->server);

	for_each_path(other, session)
		replaced &= !other->up_lanes;
	return replaced ? 0 : fail(failure, -EXDEV, "a different server answers at this address");
}

int paths_check_server(struct route *route, struct failure *failure)
{
	struct session *session = route->lane->session;
	struct path *path = lock_path(route);
	int error = path ? check_server(session, path, &route->server, failure) : 0;

	route->era = session->era;
	pthread_mutex_unlock(&session->lock);
	return error;
}

static int admit(struct session *session, struct path *path, const struct route *route,
                 const struct welcome *welcome, struct failure *failure)
{
	int error = check_server(session, path, &route->server, failure);

	if (error)
		return error;
	/* Another incarnation appeared while this welcome was on its way: either may be the dead
	 * one. */
	if (welcome->incarnation != session->incarnation && route->era != session->era)
		return -EAGAIN;

	if (session->queue_depth && welcome->queue_depth != session->queue_depth &&
	    !path->adopts_depth) {
		failure_set(failure,
		            "the server's queue_depth changed from %u to %u; "
		            "`plaitfs path reconnect DIR` adopts it",
		            session->queue_depth, welcome->queue_depth);
		enter(session, path, PATH_HALTED, failure->text, LOG_LEVEL_WARNING);
		renew(session, path);
		return -ECANCELED;
	}

	if (welcome->incarnation != session->incarnation) {
		session->incarnation = welcome->incarnation;
		session->era++;
		for_each_path(stale, session)
			stale->up_lanes = 0;
		session_wake_lanes(session);
	}
	session->server = route->server;
	session->queue_depth = welcome->queue_depth;
	session->transfer_max = welcome->transfer_max;
	return 0;
}

static void mark_up(struct session *session, struct path *path, const struct route *route)
{
	uint64_t lane = UINT64_C(1) << route->lane->index;

	path->tentative = false;
	path->met_server = true;
	path->server = route->server;
	path->remote = route->channel.link->remote;
	memcpy(path->device, route->channel.link->device, sizeof(path->device));
	path->up_lanes |= lane;
	path->encrypted_lanes =
		(path->encrypted_lanes & ~lane) | (route->channel.cipher ? lane : 0);
	if ((unsigned)__builtin_popcountll(path->up_lanes) < session->config.lane_count)
		return;

	path->reconnects += path->was_connected;
	path->was_connected = true;
	path->adopts_depth = false;
	path->error = 0;
	path->failed_attempts = 0;
	path->refusal_logged = 0;
	if (path->url.scheme == SCHEME_RDMA)
		session->rdma_problem[0] = '\0';
	enter(session, path, PATH_CONNECTED, "", LOG_LEVEL_INFO);
}

int paths_admit(struct route *route, const struct welcome *welcome, struct failure *failure)
{
	struct session *session = route->lane->session;
	struct path *path = lock_path(route);
	int error = path ? admit(session, path, route, welcome, failure) : -ECANCELED;

	if (!error)
		mark_up(session, path, route);
	unlock_and_tell(session, !error || error == -ECANCELED);
	return error;
}

static void guess_failed(struct session *session, struct path *path, int error, const char *reason)
{
	bool is_wrong = error == -EXDEV || error == -EACCES || error == -EPROTO;
	struct failure problem;

	if (!path->reason[0] || is_wrong)
		log_info("path %s: not used: %s", path->url.text, reason);
	set_reason(path->reason, reason);
	failure_set(&problem, "%s: %s", path->url.text, reason);
	if (path->url.scheme == SCHEME_RDMA)
		set_reason(session->rdma_problem, problem.text);
	if (is_wrong)
		forget(session, path);
}

static void give_up(struct session *session, struct path *path, const char *reason)
{
	struct failure text;

	failure_set(&text, "%s (max_reconnects is %d)", reason, session->config.max_reconnects);
	enter(session, path, PATH_DISCONNECTED, text.text, LOG_LEVEL_WARNING);
	renew(session, path);
}

static void keep_trying(struct session *session, struct path *path, int error, const char *reason)
{
	/* A refusal or damage needs someone to act, so it is logged even if the path was down
	 * already. */
	bool refused = error == -EACCES || error == -EXDEV || error == -EBADMSG;
	uint64_t refusal = refused ? hash_bytes(0, reason, strlen(reason)) : path->refusal_logged;

	if (path->state == PATH_CONNECTED)
		path->state = PATH_RECONNECTING;
	set_reason(path->reason, reason);
	if (!path->failure_logged || refusal != path->refusal_logged)
		log_state(session, path, LOG_LEVEL_WARNING);
	path->refusal_logged = refusal;
}

bool paths_report_down(struct route *route, int error, const char *reason)
{
	struct session *session = route->lane->session;
	bool was_asked_to_redial = error == -EAGAIN && !route->failed_attempts;
	int limit = session->config.max_reconnects;
	struct path *path = lock_path(route);

	if (path) {
		path->up_lanes &= ~(UINT64_C(1) << route->lane->index);
		path->failed_attempts = MAX(path->failed_attempts, route->failed_attempts);
		if (route->failed_attempts)
			path->error = error;

		route->is_guess = path->tentative;
		if (path->tentative)
			guess_failed(session, path, error, reason);
		else if (limit >= 0 && route->failed_attempts >= (unsigned)limit &&
		         !was_asked_to_redial)
			give_up(session, path, reason);
		else
			keep_trying(session, path, error, reason);
	}

	bool again = path && is_in_use(path);

	unlock_and_tell(session, path != NULL);
	return again;
}
