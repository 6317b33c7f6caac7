#include "server/session/admission.h"

#include <stdlib.h>
#include <unistd.h>

#include "util/log.h"

#define NEW_RIGHTS_NS NS_PER_S

struct review {
	const struct export_table *table;
	struct net_id *to_evict;
	size_t count;
	struct recall *recalls; /* of the mounts whose rights have changed */
	size_t recall_count;
};

static bool is_by_key(const char *target)
{
	return target[0] == TARGET_BY_KEY;
}

static const struct export_settings *find_export(const struct export_table *table,
                                                 const char *target, const union address *from,
                                                 const char **subdirectory)
{
	*subdirectory = target + strlen(target);
	return is_by_key(target) ? settings_find_export_for_key(table->settings, target + 1, from)
	                         : settings_find_export(table->settings, target, subdirectory);
}

static const struct export_settings *export_of(const struct export_table *table, const char *target,
                                               const union address *from)
{
	const char *subdirectory;

	return find_export(table, target, from, &subdirectory);
}

static const struct access_rule *find_access_rule(const struct export_table *table,
                                                  const struct server_session *session,
                                                  const struct key *key, const union address *from)
{
	const struct export_settings *configured = export_of(table, session->target, from);

	return configured && export_table_get(table, configured) == session->export
	               ? settings_find_access_rule(configured, key, from)
	               : NULL;
}

/* The access rule under which the session may come from `from`. A session has one set of rights, so
 * all its addresses must have the same. */
static const struct access_rule *access_rule_for(const struct export_table *table,
                                                 const struct server_session *session,
                                                 const union address *from)
{
	const struct access_rule *first =
		find_access_rule(table, session, &session->key, &session->addresses[0]);
	const struct access_rule *rule = find_access_rule(table, session, &session->key, from);

	return first && rule && rights_equal(&first->rights, &rule->rights) ? first : NULL;
}

/* Returns the number of the notice of new rights, or 0. */
static uint64_t apply_access_rule(struct server_session *session, const struct export_table *table,
                                  const struct access_rule *rule, const union address *from)
{
	const struct settings *settings = table->settings;

	pthread_mutex_lock(&session->mutex);

	bool has_changed = session->access_name &&
	                   rights_flags(&session->rights) != rights_flags(&rule->rights);

	session->fingerprint = rule->fingerprint;
	session->rights = rule->rights;
	free(session->access_name);
	session->access_name = xstrdup(rule->name);
	pthread_mutex_unlock(&session->mutex);
	session->direct_io = export_of(table, session->target, from)->direct_io;
	session->files.limit = settings->max_open_files;
	session->locks.limit = settings->max_locks;
	session->subscriber.watch_limit = settings->max_watches;
	return has_changed ? notice_queue_post_missed(session->subscriber.queue) : 0;
}

static int refuse_address(struct failure *refusal, const char *target, const union address *from)
{
	char text[ADDRESS_TEXT_MAX];

	return fail(refusal, -EACCES, "%s is not among the clients that may mount %s with this key",
	            address_format(from, text), target);
}

static int refuse_export(struct failure *refusal, const char *target)
{
	if (is_by_key(target))
		return fail(refusal, -EACCES, "no export admits this key from this address");
	return fail(refusal, -ENOENT,
	            "the server has no export for %.100s; mount an export's name, not its "
	            "directory, as plaitfs exports lists them",
	            target);
}

static int list_keys(void *owner, const char *target, const union address *from, struct key *keys,
                     struct failure *refusal)
{
	struct sessions *sessions = owner;
	int count = 0;

	pthread_mutex_lock(&sessions->export_table_mutex);

	const struct export_settings *configured = export_of(sessions->export_table, target, from);

	for (unsigned i = 0; configured && i < configured->rule_count; i++)
		if (access_rule_admits(&configured->rules[i], from))
			keys[count++] = configured->rules[i].key;
	pthread_mutex_unlock(&sessions->export_table_mutex);
	if (!configured)
		return refuse_export(refusal, target);
	return count ? count : refuse_address(refusal, target, from);
}

static int must_encrypt(void *owner, const char *target, const union address *from,
                        const struct key *key)
{
	struct sessions *sessions = owner;

	pthread_mutex_lock(&sessions->export_table_mutex);

	const struct export_settings *configured = export_of(sessions->export_table, target, from);
	const struct access_rule *rule =
		configured ? settings_find_access_rule(configured, key, from) : NULL;
	int encrypt = rule ? rule->encrypt : -ENOENT;

	pthread_mutex_unlock(&sessions->export_table_mutex);
	return encrypt;
}

static int begin(void *owner, struct peer *peer, const struct key *key, const union address *from,
                 struct failure *refusal)
{
	struct sessions *sessions = owner;
	char text[ADDRESS_TEXT_MAX];
	const char *subdirectory;

	pthread_mutex_lock(&sessions->export_table_mutex);

	const struct export_table *table = sessions->export_table;
	const struct export_settings *configured =
		find_export(table, peer->target, from, &subdirectory);
	const struct access_rule *rule =
		configured ? settings_find_access_rule(configured, key, from) : NULL;

	if (rule) {
		struct server_session *session =
			server_session_new(sessions, peer, key, export_table_get(table, configured),
		                           strlen(peer->target) - strlen(subdirectory));

		session->addresses[session->address_count++] = *from;
		apply_access_rule(session, table, rule, from);
		peer->context = session;
		peer->group = export_disk(session->export);
	}
	pthread_mutex_unlock(&sessions->export_table_mutex);
	if (!rule)
		return configured ? refuse_address(refusal, peer->target, from)
		                  : refuse_export(refusal, peer->target);
	if (!is_by_key(peer->target))
		log_info("client %s at %s mounted %s", peer->label, address_format(from, text),
		         peer->target);
	return 0;
}

/* When there are too many, the last makes way. */
static void note_address(struct server_session *session, const union address *from)
{
	for (unsigned i = 0; i < session->address_count; i++)
		if (address_same_host(&session->addresses[i], from))
			return;
	session->address_count = MIN(session->address_count + 1, NET_PATHS_MAX);
	session->addresses[session->address_count - 1] = *from;
}

/* Only the client that began a session can name it, so another key means that it has changed keys.
 */
static int join(void *owner, struct peer *peer, const struct key *key, const union address *from,
                struct failure *refusal)
{
	struct server_session *session = peer->context;
	struct sessions *sessions = owner;

	pthread_mutex_lock(&sessions->export_table_mutex);

	const struct export_table *table = sessions->export_table;
	bool is_same_key = secret_equal(key, &session->key, sizeof(*key));
	const struct access_rule *rule = is_same_key ? access_rule_for(table, session, from)
	                                             : find_access_rule(table, session, key, from);

	if (rule && !is_same_key) {
		session->key = *key;
		session->address_count = 0;
		apply_access_rule(session, table, rule, from);
	}
	if (rule)
		note_address(session, from);
	pthread_mutex_unlock(&sessions->export_table_mutex);
	return rule ? 0
	            : fail(refusal, -EACCES,
	                   "this address is not under the same rules as the mount's first");
}

static void closing(void *owner, struct peer *peer)
{
	struct server_session *session = peer->context;

	notice_queue_close(session->subscriber.queue);
}

static void end(void *owner, struct peer *peer, enum peer_end why)
{
	static const char *const endings[] = {
		[PEER_LEFT] = "unmounted",
		[PEER_EXPIRED] = "expired, and lost its open files and locks on",
		[PEER_EVICTED] = "was evicted from",
	};

	if (why != PEER_SHUTDOWN && !is_by_key(peer->target))
		log_info("client %s %s %s", peer->label, endings[why], peer->target);
	server_session_end(peer->context, why == PEER_SHUTDOWN);
}

static void *open_reply_cache(void *owner, struct peer *peer, unsigned lane, size_t *size,
                              struct failure *refusal)
{
	struct server_session *session = peer->context;

	return reply_caches_open(&session->sessions->reply_caches, &session->id, lane, size,
	                         refusal);
}

static void close_reply_cache(void *owner, struct peer *peer, unsigned lane, void *reply_cache,
                              size_t size, bool discard)
{
	struct server_session *session = peer->context;

	reply_caches_close(&session->sessions->reply_caches, &session->id, lane, reply_cache, size,
	                   discard);
}

const struct service_ops admission_ops = {
	.keys = list_keys,
	.must_encrypt = must_encrypt,
	.begin = begin,
	.join = join,
	.closing = closing,
	.end = end,
	.reply_cache_open = open_reply_cache,
	.reply_cache_close = close_reply_cache,
};

static void add_recall(struct review *review, struct notice_queue *queue, uint64_t number)
{
	if (!number)
		return;
	review->recalls =
		xrealloc(review->recalls, (review->recall_count + 1) * sizeof(struct recall));
	review->recalls[review->recall_count++] = (struct recall){notice_queue_get(queue), number};
}

/* A mount's kernel goes by its old rights, such as a read-only flag, until it has been told. */
static void await_recalls(struct review *review)
{
	uint64_t deadline_ns = monotonic_ns() + NEW_RIGHTS_NS;

	for (size_t i = 0; i < review->recall_count; i++) {
		const struct recall *recall = &review->recalls[i];

		while (notice_queue_is_worth_a_wait(recall->queue, recall->number) &&
		       monotonic_ns() < deadline_ns)
			usleep(1000);
		notice_queue_put(recall->queue);
	}
	free(review->recalls);
}

static bool review_session(struct subscriber *subscriber, void *context)
{
	struct server_session *session = server_session_of(subscriber);
	struct review *review = context;
	const struct access_rule *rule =
		access_rule_for(review->table, session, &session->addresses[0]);

	for (unsigned i = 1; rule && i < session->address_count; i++)
		rule = access_rule_for(review->table, session, &session->addresses[i]);
	if (rule) {
		add_recall(review, subscriber->queue,
		           apply_access_rule(session, review->table, rule, &session->addresses[0]));
		return false;
	}
	if (!is_by_key(session->target))
		settings_warn_of_shutting_out(review->table->settings, session->label,
		                              &session->addresses[0], session->target,
		                              session->fingerprint.text);
	review->to_evict = xrealloc(review->to_evict, (review->count + 1) * sizeof(session->id));
	review->to_evict[review->count++] = session->id;
	return false;
}

void admission_replace_exports(struct sessions *sessions, struct service *service,
                               struct export_table *table)
{
	struct review review = {.table = table};

	pthread_mutex_lock(&sessions->export_table_mutex);

	struct export_table *old = sessions->export_table;

	sessions->export_table = table;
	sessions->watches.reports_own = table->overlaps;
	subscribers_visit(&sessions->subscribers, review_session, &review);
	pthread_mutex_unlock(&sessions->export_table_mutex);
	for (size_t i = 0; i < review.count; i++)
		service_evict(service, &review.to_evict[i],
		              "the server's config no longer allows this mount", false);
	service_review_encryption(service);
	free(review.to_evict);
	export_table_free(old);
	await_recalls(&review);
}
