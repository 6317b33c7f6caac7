/* Locks. None waits here: a client that is refused asks again, and a notice tells it when. */
#include "server/ops/common.h"
#include "server/ops/internal.h"

static int try_lock(struct call *call)
{
	bool released;
	int error = locks_set(&call->tenant->locks, call->file, &call->request.lock,
	                      call->request.flags & LOCK_FLOCK, &released);

	if (released)
		announce(call, call->file->descriptor->id, NOTICE_UNLOCKED);
	if (error == -ENOLCK)
		tenant_warn_of_limit(call->tenant, TENANT_LOCKS);
	return error;
}

int serve_lock(struct call *call)
{
	const struct file_request *request = &call->request;
	struct grace *grace = &call->server->grace;
	struct tenant *tenant = call->tenant;

	if (request->lock.type == LOCK_TYPE_NONE)
		return try_lock(call);
	if (request->flags & LOCK_RECLAIM) {
		if (!grace_admits(grace, &tenant->id))
			return -ENOLCK;
	} else if (grace_is_running(grace)) {
		return -STATUS_GRACE;
	}
	if (!tenant->enrolled) {
		grace_enrol(grace, &tenant->id);
		tenant->enrolled = true;
	}

	int error = try_lock(call);

	if (error != -EAGAIN || !(request->flags & LOCK_WAITING))
		return error;
	/* Again, in case it was released before the subscription. */
	roster_subscribe(&call->server->roster, tenant, call->file->descriptor->id,
	                 NOTICE_UNLOCKED);
	return try_lock(call);
}

int serve_test_lock(struct call *call)
{
	/* A lock that has yet to be reclaimed would not show. */
	if (grace_is_running(&call->server->grace))
		return -STATUS_GRACE;
	return locks_test(&call->tenant->locks, call->file, &call->request.lock, &call->reply.lock);
}
