#include "server/session/admission.h"

#include <stdlib.h>

#include "server/ops/op.h"
#include "util/log.h"

struct review {
	const struct catalog *catalog;
	struct net_id *unwelcome;
	size_t count;
};

static const struct export_settings *export_of(const struct catalog *catalog, const char *target)
{
	const char *subdirectory;

	return settings_find_export(catalog->settings, target, &subdirectory);
}

static const struct grant *find_grant(const struct catalog *catalog, const struct tenant *tenant,
                                      const struct key *key, const union address *from)
{
	const struct export_settings *export = export_of(catalog, tenant->target);

	return export && catalog_tree(catalog, export) == tenant->tree
	               ? settings_find_grant(export, key, from)
	               : NULL;
}

/* The grant under which the tenant may come from `from`. A session has one set of rules, so all its
 * addresses must have the same. */
static const struct grant *grant_for(const struct catalog *catalog, const struct tenant *tenant,
                                     const union address *from)
{
	const struct grant *first =
		find_grant(catalog, tenant, &tenant->key, &tenant->addresses[0]);
	const struct grant *grant = find_grant(catalog, tenant, &tenant->key, from);

	return first && grant && rules_equal(&first->rules, &grant->rules) ? first : NULL;
}

static void apply_grant(struct tenant *tenant, const struct catalog *catalog,
                        const struct grant *grant)
{
	const struct settings *settings = catalog->settings;

	pthread_mutex_lock(&tenant->mutex);
	tenant->rules = grant->rules;
	free(tenant->access_name);
	tenant->access_name = xstrdup(grant->name);
	pthread_mutex_unlock(&tenant->mutex);
	tenant->direct_io = export_of(catalog, tenant->target)->direct_io;
	tenant->files.limit = settings->max_open_files;
	tenant->locks.limit = settings->max_locks;
	tenant->watch_limit = settings->max_watches;
}

static int refuse_address(struct failure *refusal, const char *target, const union address *from)
{
	char text[ADDRESS_TEXT_MAX];

	return fail(refusal, -EACCES, "%s is not among the clients that may mount %s with this key",
	            address_format(from, text), target);
}

static int refuse_export(struct failure *refusal, const char *target)
{
	return fail(refusal, -ENOENT, "the server has no export for %s", target);
}

static int list_keys(void *owner, const char *target, const union address *from, struct key *keys,
                     struct failure *refusal)
{
	struct server *server = owner;
	int count = 0;

	pthread_mutex_lock(&server->catalog_mutex);

	const struct export_settings *export = export_of(server->catalog, target);

	for (unsigned i = 0; export && i < export->grant_count; i++)
		if (grant_admits(&export->grants[i], from))
			keys[count++] = export->grants[i].key;
	pthread_mutex_unlock(&server->catalog_mutex);
	if (!export)
		return refuse_export(refusal, target);
	return count ? count : refuse_address(refusal, target, from);
}

static int begin(void *owner, struct peer *peer, const struct key *key, const union address *from,
                 struct failure *refusal)
{
	struct server *server = owner;
	char text[ADDRESS_TEXT_MAX];
	const char *subdirectory;

	pthread_mutex_lock(&server->catalog_mutex);

	const struct catalog *catalog = server->catalog;
	const struct export_settings *export =
		settings_find_export(catalog->settings, peer->target, &subdirectory);
	const struct grant *grant = export ? settings_find_grant(export, key, from) : NULL;

	if (grant) {
		struct tenant *tenant = tenant_new(server, peer, key, catalog_tree(catalog, export),
		                                   strlen(peer->target) - strlen(subdirectory));

		tenant->addresses[tenant->address_count++] = *from;
		apply_grant(tenant, catalog, grant);
		peer->context = tenant;
	}
	pthread_mutex_unlock(&server->catalog_mutex);
	if (!grant)
		return export ? refuse_address(refusal, peer->target, from)
		              : refuse_export(refusal, peer->target);
	log_info("client %s at %s mounted %s", peer->label, address_format(from, text),
	         peer->target);
	return 0;
}

/* When there are too many, the last makes way. */
static void note_address(struct tenant *tenant, const union address *from)
{
	for (unsigned i = 0; i < tenant->address_count; i++)
		if (address_same_host(&tenant->addresses[i], from))
			return;
	tenant->address_count = MIN(tenant->address_count + 1, NET_PATHS_MAX);
	tenant->addresses[tenant->address_count - 1] = *from;
}

/* Only the client that began a session can name it, so another key means that it has changed keys.
 */
static int join(void *owner, struct peer *peer, const struct key *key, const union address *from,
                struct failure *refusal)
{
	struct tenant *tenant = peer->context;
	struct server *server = owner;

	pthread_mutex_lock(&server->catalog_mutex);

	const struct catalog *catalog = server->catalog;
	bool is_same_key = secret_equal(key, &tenant->key, sizeof(*key));
	const struct grant *grant = is_same_key ? grant_for(catalog, tenant, from)
	                                        : find_grant(catalog, tenant, key, from);

	if (grant && !is_same_key) {
		tenant->key = *key;
		tenant->address_count = 0;
		apply_grant(tenant, catalog, grant);
	}
	if (grant)
		note_address(tenant, from);
	pthread_mutex_unlock(&server->catalog_mutex);
	return grant ? 0
	             : fail(refusal, -EACCES,
	                    "this address is not under the same rules as the mount's first");
}

static void closing(void *owner, struct peer *peer)
{
	struct tenant *tenant = peer->context;

	mailbox_close(&tenant->mailbox);
}

static void end(void *owner, struct peer *peer, enum peer_end why)
{
	static const char *const endings[] = {
		[PEER_LEFT] = "unmounted",
		[PEER_EXPIRED] = "expired, and lost its open files and locks on",
		[PEER_EVICTED] = "was evicted from",
	};

	if (why != PEER_SHUTDOWN)
		log_info("client %s %s %s", peer->label, endings[why], peer->target);
	tenant_end(peer->context, why == PEER_SHUTDOWN);
}

static void *open_ledger(void *owner, struct peer *peer, unsigned lane, size_t *size,
                         struct failure *refusal)
{
	struct tenant *tenant = peer->context;

	return ledgers_open(&tenant->server->ledgers, &tenant->id, lane, size, refusal);
}

static void close_ledger(void *owner, struct peer *peer, unsigned lane, void *ledger, size_t size,
                         bool discard)
{
	struct tenant *tenant = peer->context;

	ledgers_close(&tenant->server->ledgers, &tenant->id, lane, ledger, size, discard);
}

const struct service_ops admission_ops = {
	.keys = list_keys,
	.begin = begin,
	.join = join,
	.closing = closing,
	.end = end,
	.reply_cache_open = open_ledger,
	.reply_cache_close = close_ledger,
	.serve = call_serve,
};

static bool review_tenant(struct tenant *tenant, void *context)
{
	struct review *review = context;
	const struct grant *grant = grant_for(review->catalog, tenant, &tenant->addresses[0]);

	for (unsigned i = 1; grant && i < tenant->address_count; i++)
		grant = grant_for(review->catalog, tenant, &tenant->addresses[i]);
	if (grant) {
		apply_grant(tenant, review->catalog, grant);
		return false;
	}
	review->unwelcome = xrealloc(review->unwelcome, (review->count + 1) * sizeof(tenant->id));
	review->unwelcome[review->count++] = tenant->id;
	return false;
}

void admission_replace_catalog(struct server *server, struct catalog *catalog)
{
	struct review review = {.catalog = catalog};

	pthread_mutex_lock(&server->catalog_mutex);

	struct catalog *old = server->catalog;

	server->catalog = catalog;
	server->watches.echoes = catalog->overlaps;
	roster_visit(&server->roster, review_tenant, &review);
	pthread_mutex_unlock(&server->catalog_mutex);
	for (size_t i = 0; i < review.count; i++)
		service_evict(server->service, &review.unwelcome[i],
		              "the server's config no longer allows this mount", false);
	free(review.unwelcome);
	catalog_free(old);
}
