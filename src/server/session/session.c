#include "server/session/session.h"

#include <stdlib.h>

#include "net/service/service.h"
#include "util/log.h"

struct server_session *server_session_new(struct sessions *sessions, const struct peer *peer,
                                          const struct key *key, struct export *export,
                                          size_t subdirectory_at)
{
	static _Atomic uint64_t last_serial;
	struct server_session *session = xcalloc(1, sizeof(*session));

	session->sessions = sessions;
	session->serial = ++last_serial;
	session->id = peer->id;

	session->target = xstrdup(peer->target);
	session->label = xstrdup(peer->label);
	session->subdirectory = session->target + subdirectory_at;
	session->key = *key;
	session->export = export_get(export);
	session->account = ledger_open_account(&sessions->ledger, export->path, session->label);
	work_queue_init(&session->work_queue,
	                &sessions->disks[export_disk(export) % ARRAY_SIZE(sessions->disks)]);
	pthread_mutex_init(&session->mutex, NULL);
	files_init(&session->files, export, &sessions->file_budget);
	locks_init(&session->locks, &session->files);
	subscriber_init(&session->subscriber, export);
	subscribers_add(&sessions->subscribers, &session->subscriber);
	return session;
}

static void notify_release(void *context, struct inode_id id)
{
	struct server_session *session = context;

	lock_queues_wake(&session->sessions->lock_queues, &session->subscriber, id);
}

static void release(struct work *work)
{
	struct server_session *session = container_of(work, struct server_session, release);

	/* The record goes first: once another client has had a lock, this one must not reclaim it.
	 */
	if (!session->may_return || (session->has_lock_record && !session->locks.count))
		grace_remove_record(&session->sessions->grace, &session->id);
	if (session->was_claimant)
		grace_note_removed(&session->sessions->grace);
	locks_fini(&session->locks, notify_release, session);
	files_fini(&session->files);
	subscriber_fini(&session->subscriber);
	ledger_close_account(&session->sessions->ledger, session->account);
	export_put(session->export);
	pthread_mutex_destroy(&session->mutex);
	free(session->access_name);
	free(session->label);
	free(session->target);
	free(session);
}

void server_session_end(struct server_session *session, bool may_return)
{
	struct sessions *sessions = session->sessions;

	subscribers_remove(&sessions->subscribers, &session->subscriber);
	watches_forget(&sessions->watches, &session->subscriber);
	lock_queues_forget(&sessions->lock_queues, &session->subscriber);
	session->was_claimant = !may_return && grace_dismiss(&sessions->grace, &session->id);
	session->may_return = may_return;
	session->release = (struct work){.run = release};
	if (may_return)
		session->next_deferred = atomic_exchange(&sessions->deferred, session);
	else
		workers_submit(sessions->workers, &session->release);
}

void sessions_release_deferred(struct sessions *sessions)
{
	for (struct server_session *session; (session = sessions->deferred);) {
		sessions->deferred = session->next_deferred;
		leftovers_add(&sessions->leftovers, &session->id, &session->files);
		workers_submit(sessions->workers, &session->release);
	}
}

struct rights server_session_rights(struct server_session *session)
{
	pthread_mutex_lock(&session->mutex);

	struct rights rights = session->rights;

	pthread_mutex_unlock(&session->mutex);
	return rights;
}

uint32_t server_session_rights_flags(struct server_session *session)
{
	struct rights rights = server_session_rights(session);

	return rights_flags(&rights);
}

void server_session_warn_of_limit(struct server_session *session, enum session_limit limit)
{
	static const char *const cures[SESSION_LIMIT_COUNT] = {
		[SESSION_OPEN_FILES] = "max_open_files, or the server's limit on descriptors",
		[SESSION_LOCKS] = "max_locks, or the server's limit on descriptors",
		[SESSION_WATCHES] = "max_watches, or the sysctl fs.fanotify.max_user_marks",
	};

	if (!atomic_exchange(&session->warned_of[limit], true))
		log_warning("client %s has reached a limit; raise %s", session->label,
		            cures[limit]);
}
