/* Locks. None waits here: a client that is refused asks again, and a notice tells it when. */
#include "server/ops/common.h"
#include "server/ops/internal.h"

static int try_lock(struct server_op *op)
{
	bool released;
	int error = locks_set(&op->session->locks, op->file, &op->request.lock,
	                      op->request.flags & LOCK_FLOCK, &released);

	if (released)
		lock_queues_wake(&op->sessions->lock_queues, &op->session->subscriber,
		                 op->file->descriptor->id);
	if (error == -ENOLCK)
		server_session_warn_of_limit(op->session, SESSION_LOCKS);
	return error;
}

static int try_lock_in_turn(struct server_op *op)
{
	struct lock_queues *queues = &op->sessions->lock_queues;
	struct lock_claim claim = {&op->session->subscriber, op->file->descriptor->id,
	                           op->request.lock, op->request.flags & LOCK_FLOCK};
	/* Those ahead may be waiting for a lock that it has already. */
	bool may_try = lock_queues_join(queues, &claim) ||
	               locks_holds(&op->session->locks, claim.id, claim.lock.owner, claim.is_flock);
	int error = may_try ? try_lock(op) : -EAGAIN;

	if (error != -EAGAIN)
		lock_queues_leave(queues, &claim);
	else if (lock_queues_stay(queues, &claim))
		return -STATUS_QUEUED;
	return error;
}

int serve_lock(struct server_op *op)
{
	const struct file_request *request = &op->request;
	struct grace *grace = &op->sessions->grace;
	struct server_session *session = op->session;

	if (request->lock.type == LOCK_TYPE_NONE)
		return try_lock(op);
	if (request->flags & LOCK_RECLAIM) {
		if (!grace_admits(grace, &session->id))
			return -ENOLCK;
	} else if (grace_is_running(grace)) {
		return -STATUS_GRACE;
	}
	if (!session->has_lock_record) {
		grace_add_record(grace, &session->id);
		session->has_lock_record = true;
	}
	session->locks.may_guard = !op->rights.read_only;
	return request->flags & LOCK_WAITING ? try_lock_in_turn(op) : try_lock(op);
}

int serve_test_lock(struct server_op *op)
{
	/* A lock that has yet to be reclaimed would not show. */
	if (grace_is_running(&op->sessions->grace))
		return -STATUS_GRACE;
	return locks_test(&op->session->locks, op->file, &op->request.lock, &op->reply.lock);
}
