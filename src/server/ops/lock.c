/* Locks. None waits here: a client that is refused asks again, and a notice tells it when. */
#include "server/ops/common.h"
#include "server/ops/internal.h"

static int try_lock(struct server_op *op)
{
	bool released;
	int error = locks_set(&op->session->locks, op->file, &op->request.lock,
	                      op->request.flags & LOCK_FLOCK, &released);

	if (released)
		notify_change(op, op->file->descriptor->id, NOTICE_UNLOCKED);
	if (error == -ENOLCK)
		server_session_warn_of_limit(op->session, SESSION_LOCKS);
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

	int error = try_lock(op);

	if (error != -EAGAIN || !(request->flags & LOCK_WAITING))
		return error;
	/* Again, in case it was released before the subscription. */
	interest_subscribe(&op->sessions->interests, &session->subscriber, op->file->descriptor->id,
	                   INTEREST_UNLOCKS);
	return try_lock(op);
}

int serve_test_lock(struct server_op *op)
{
	/* A lock that has yet to be reclaimed would not show. */
	if (grace_is_running(&op->sessions->grace))
		return -STATUS_GRACE;
	return locks_test(&op->session->locks, op->file, &op->request.lock, &op->reply.lock);
}
