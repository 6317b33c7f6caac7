#include "server/session/session.h"

#include <stdlib.h>

#include "server/server.h"
#include "util/log.h"

struct tenant *tenant_new(struct server *server, const struct peer *peer, const struct key *key,
                          struct tree *tree, size_t subdirectory_at)
{
	static _Atomic uint64_t last_serial;
	struct tenant *tenant = xcalloc(1, sizeof(*tenant));

	tenant->server = server;
	tenant->serial = ++last_serial;
	tenant->id = peer->id;
	tenant->target = xstrdup(peer->target);
	tenant->label = xstrdup(peer->label);
	tenant->subdirectory = tenant->target + subdirectory_at;
	tenant->key = *key;
	tenant->tree = tree_get(tree);
	pthread_mutex_init(&tenant->mutex, NULL);
	files_init(&tenant->files, tree, &server->file_budget);
	locks_init(&tenant->locks, &tenant->files);
	mailbox_init(&tenant->mailbox);
	list_init(&tenant->interests);
	roster_add(&server->roster, tenant);
	return tenant;
}

static void announce_release(void *context, struct inode_id id)
{
	struct tenant *tenant = context;

	roster_tell(&tenant->server->roster, tenant, id, NOTICE_UNLOCKED);
}

static void depart(struct work *work)
{
	struct tenant *tenant = container_of(work, struct tenant, departure);

	/* Struck off first: once another client has had a lock, this one must not reclaim it. */
	if (!tenant->may_return || (tenant->enrolled && !tenant->locks.count))
		grace_strike(&tenant->server->grace, &tenant->id);
	if (tenant->was_claimant)
		grace_note_struck(&tenant->server->grace);
	locks_fini(&tenant->locks, announce_release, tenant);
	files_fini(&tenant->files);
	mailbox_fini(&tenant->mailbox);
	tree_put(tenant->tree);
	pthread_mutex_destroy(&tenant->mutex);
	free(tenant->access_name);
	free(tenant->label);
	free(tenant->target);
	free(tenant);
}

void tenant_end(struct tenant *tenant, bool may_return)
{
	struct server *server = tenant->server;

	roster_remove(&server->roster, tenant);
	watches_forget(&server->watches, tenant);
	tenant->was_claimant = !may_return && grace_dismiss(&server->grace, &tenant->id);
	tenant->may_return = may_return;
	tenant->departure = (struct work){.run = depart};
	if (may_return)
		tenant->next_lingering = atomic_exchange(&server->lingering, tenant);
	else
		workers_submit(server->workers, &tenant->departure);
}

void tenants_release_lingering(struct server *server)
{
	for (struct tenant *tenant; (tenant = server->lingering);) {
		server->lingering = tenant->next_lingering;
		workers_submit(server->workers, &tenant->departure);
	}
}

struct rules tenant_rules(struct tenant *tenant)
{
	pthread_mutex_lock(&tenant->mutex);

	struct rules rules = tenant->rules;

	pthread_mutex_unlock(&tenant->mutex);
	return rules;
}

void tenant_warn_of_limit(struct tenant *tenant, enum tenant_limit limit)
{
	static const char *const cures[TENANT_LIMIT_COUNT] = {
		[TENANT_OPEN_FILES] = "max_open_files, or the server's limit on descriptors",
		[TENANT_LOCKS] = "max_locks, or the server's limit on descriptors",
		[TENANT_WATCHES] = "max_watches, or the sysctl fs.fanotify.max_user_marks",
	};

	if (!atomic_exchange(&tenant->warned_of[limit], true))
		log_warning("client %s has reached a limit; raise %s", tenant->label, cures[limit]);
}
