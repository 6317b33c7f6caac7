#include "server/ops/op.h"

#include "server/ops/common.h"
#include "server/ops/internal.h"
#include "server/ops/write_order.h"

/* Inline data is gathered this far into the reply, and moved up once the head's size is known. */
#define HEAD_ROOM 1024u
#define KERNEL_ENOTSUPP 524

_Static_assert(HEAD_ROOM >= NET_KEPT_MAX && HEAD_ROOM + INLINE_DATA_MAX <= NET_BODY_MAX,
               "a reply must fit");

enum {
	TRY_ON_LOOP = BIT(0),
	NEEDS_FILE = BIT(1),
	IN_ORDER = BIT(2), /* on the file's strand */
	SLOW = BIT(3),
};

/* Changing names and attributes on the loop would unpack an archive a third faster. But that can
 * wait for the disk, and needs the caller's ids, which a thread that uses RDMA must not take. */
/* clang-format off */
static const struct handler {
	int (*serve)(struct server_op *op);
	unsigned flags;
} handlers[OP_COUNT] = {
	[OP_ATTACH]      = {serve_attach,      SLOW},
	[OP_NOTICES]     = {serve_notices,     TRY_ON_LOOP},
	[OP_LOOKUP]      = {serve_lookup,      TRY_ON_LOOP},
	[OP_GETATTR]     = {serve_getattr,     TRY_ON_LOOP},
	[OP_SETATTR]     = {serve_setattr,     0},
	[OP_READLINK]    = {serve_readlink,    0},
	[OP_MKNOD]       = {serve_mknod,       0},
	[OP_MKDIR]       = {serve_mkdir,       0},
	[OP_SYMLINK]     = {serve_symlink,     0},
	[OP_LINK]        = {serve_link,        0},
	[OP_UNLINK]      = {serve_unlink,      0},
	[OP_RMDIR]       = {serve_rmdir,       0},
	[OP_RENAME]      = {serve_rename,      0},
	[OP_OPEN]        = {serve_open,        TRY_ON_LOOP},
	[OP_CREATE]      = {serve_create,      0},
	[OP_RECLAIM]     = {serve_reclaim,     0},
	[OP_RELEASE]     = {serve_release,     TRY_ON_LOOP},
	[OP_READ]        = {serve_read,        TRY_ON_LOOP | NEEDS_FILE | SLOW},
	[OP_WRITE]       = {serve_write,       TRY_ON_LOOP | NEEDS_FILE | IN_ORDER},
	[OP_FSYNC]       = {serve_fsync,       TRY_ON_LOOP | SLOW},
	[OP_FALLOCATE]   = {serve_fallocate,   NEEDS_FILE},
	[OP_LSEEK]       = {serve_lseek,       NEEDS_FILE | IN_ORDER},
	[OP_COPY]        = {serve_copy,        NEEDS_FILE | SLOW},
	[OP_READDIR]     = {serve_readdir,     0},
	[OP_STATFS]      = {serve_statfs,      0},
	[OP_GETXATTR]    = {serve_getxattr,    0},
	[OP_LISTXATTR]   = {serve_listxattr,   0},
	[OP_SETXATTR]    = {serve_setxattr,    0},
	[OP_REMOVEXATTR] = {serve_removexattr, 0},
	[OP_LOCK]        = {serve_lock,        NEEDS_FILE},
	[OP_TEST_LOCK]   = {serve_test_lock,   NEEDS_FILE},
	[OP_WRITE_BATCH] = {serve_write_batch, NEEDS_FILE | IN_ORDER},
	[OP_READ_FILE]   = {serve_read_file,   TRY_ON_LOOP | SLOW},
	[OP_TMPFILE]     = {serve_create,      0},
	[OP_HOLD]        = {serve_hold,        0},
	[OP_GETFLAGS]    = {serve_getflags,    0},
	[OP_SETFLAGS]    = {serve_setflags,    0},
	[OP_LOCATE]      = {serve_locate,      0},
	[OP_ACCESS]      = {serve_access,      0},
	[OP_QUOTA]       = {serve_quota,       0},
	[OP_EXPORTS]     = {serve_exports,     TRY_ON_LOOP},
	[OP_RECALLS]     = {serve_notices,     TRY_ON_LOOP},
	[OP_BARRIER]     = {serve_barrier,     TRY_ON_LOOP},
	[OP_MERGE]       = {serve_merge,       NEEDS_FILE | IN_ORDER},
};
/* clang-format on */

static bool is_long_poll(const struct server_op *op)
{
	return op_table[op->request.op].traits & OP_STANDING;
}

static uint16_t status_of(int result)
{
	int status = -result;

	if (status <= STATUS_ERRNO_MAX || (status >= STATUS_LOST && status <= STATUS_MAX))
		return (uint16_t)status;
	return status == KERNEL_ENOTSUPP ? EOPNOTSUPP : EIO;
}

/* Adds the time since the last call to one of the cost's two. */
static void charge(struct server_op *op, uint64_t *time_ns)
{
	uint64_t now_ns = monotonic_ns();

	*time_ns += now_ns - MIN(op->charged_ns, now_ns);
	op->charged_ns = now_ns;
}

static void count(struct server_op *op)
{
	struct op_counters *counters = &op->io_thread->ops[op->request.op];
	struct cost *cost = &op->cost;

	counter_add(&counters->count, 1);
	if (op->reply.status)
		counter_add(&counters->errors, 1);
	if (is_long_poll(op))
		return;
	charge(op, &cost->storage_ns);
	histogram_add(&counters->latency, op->charged_ns - op->began_ns);
	cost->failed = op->reply.status;
	if (cost->read_bytes)
		counter_add(&op->io_thread->read_bytes, cost->read_bytes);
	if (cost->written_bytes)
		counter_add(&op->io_thread->written_bytes, cost->written_bytes);
	usage_add(&op->session->usage, cost);
	usage_add(&op->session->account->usage, cost);
	op->session->usage.running--;
	if (op->user) {
		usage_add(op->user, cost);
		op->user->running--;
	}
}

static void reply(struct server_op *op, int result)
{
	struct service_call *net = op->net;
	struct writer writer = writer_of(net->reply, NET_KEPT_MAX);
	uint32_t data_length = result ? 0 : op->reply.data.length;

	REQUIRE(result <= 0 && result > WOULD_BLOCK && data_length <= op->room_size);
	open_file_put(op->file);
	open_file_put(op->file2);
	op->reply.status = status_of(result);
	op->reply.signs |= op->actor.needs_barrier ? SIGN_RECALLING : 0;
	if (op->reply.status == ESTALE) {
		/* A later notice of the same change would have the kernel's retry refused too. */
		fsnotify_catch_up(&op->sessions->watches.fsnotify);
		op->reply.signs |= SIGN_NUMBERED;
		op->reply.last_notice =
			notice_queue_unawaited_loss(op->session->subscriber.queue, 0);
	}
	if (!(op->request.hints & HINT_RECALLS))
		op->reply.signs &= result ? 0 : SIGN_NEAR_FULL;
	reply_encode(&writer, op->request.op, &op->reply);
	REQUIRE(!writer.failed);
	count(op);
	if (net->direction == BULK_TO_CLIENT) {
		service_reply(net, writer.length, writer.length, data_length);
		return;
	}
	memmove(net->reply + writer.length, op->room, data_length);
	service_reply(net, writer.length + data_length, writer.length, 0);
}

static int run(struct server_op *op)
{
	struct object *objects[] = {&op->node, &op->node2, &op->child, &op->child2};

	for (size_t i = 0; i < ARRAY_SIZE(objects); i++)
		object_init(objects[i]);

	int result = handlers[op->request.op].serve(op);

	for (size_t i = 0; i < ARRAY_SIZE(objects); i++)
		object_put(objects[i]);
	if (op->request.hints & HINT_OWNER)
		credentials_become_server();
	return result;
}

static void run_on_worker(struct work *work)
{
	struct server_op *op = container_of(work, struct server_op, work);

	charge(op, &op->cost.queue_ns);
	op->result = run(op);
	/* Not after bytes were taken: the failure to store them is reported only once. */
	if ((op->result == -ENOSPC || op->result == -EDQUOT) && op->request.op != OP_FSYNC &&
	    !op->moved) {
		let_go_of_removed_files(op);
		op->result = run(op);
	}
	/* Here, a last reference closes the file before the reply leaves. */
	if (!work->strand && op->result != -STATUS_EARLY) {
		open_file_put(op->file);
		op->file = NULL;
	}
	charge(op, &op->cost.storage_ns);
}

static void return_to_loop(struct post *post)
{
	struct server_op *op = container_of(post, struct server_op, work.done);

	charge(op, &op->cost.queue_ns);
	op_continue(op, op->result == -STATUS_EARLY ? write_await_earlier(op) : op->result);
}

static void hand_to_worker(struct server_op *op)
{
	const struct file_request *request = &op->request;
	unsigned flags = handlers[request->op].flags;
	const struct volume *volume =
		op->file ? &op->file->descriptor->volume : &op->session->export->volume;

	/* Writes that wait for the disk gain from waiting side by side. */
	if (request->op == OP_WRITE && !(request->flags & WRITE_APPEND) &&
	    ((request->flags & (WRITE_SYNC_DATA | WRITE_SYNC_ALL)) || op->file->direct_fd >= 0 ||
	     !volume->local))
		flags = SLOW;
	op->work = (struct work){
		.run = run_on_worker,
		.loop = op->io_thread->loop,
		.done.run = return_to_loop,
		.strand = flags & IN_ORDER ? &op->file->strand : NULL,
		.queue = &op->session->work_queue,
		.slow = (flags & SLOW) || !volume->local,
	};
	charge(op, &op->cost.storage_ns);
	counter_add(&op->io_thread->ops[request->op].handed_off, 1);
	if (!op->work.slow)
		loop_expect_work(op->io_thread->loop);
	workers_submit(op->sessions->workers, &op->work);
}

void op_continue(struct server_op *op, int result)
{
	if (result == WOULD_BLOCK)
		hand_to_worker(op);
	else if (result != UNDER_WAY)
		reply(op, result);
}

/* Points the request's data, or the room for the reply's, at the bulk buffer if there is one. */
static int place_data(struct server_op *op)
{
	const struct op_info *info = &op_table[op->request.op];
	struct service_call *net = op->net;

	if (net->direction == BULK_TO_SERVER) {
		if (!(info->request_fields & HAS_DATA) || op->request.data.length)
			return -EPROTO;
		op->request.data = span_of(net->bulk, net->bulk_length);
	} else if (net->direction == BULK_TO_CLIENT) {
		/* A wait for notices has no end, and would keep its buffer from everyone. */
		if (!(info->reply_fields & HAS_DATA) || is_long_poll(op))
			return -EPROTO;
		op->room = net->bulk;
		op->room_size = net->bulk_length;
	}
	return 0;
}

static int admit(struct server_op *op)
{
	struct file_request *request = &op->request;
	struct service_call *net = op->net;
	int error = request_decode(request, net->request, net->request_length);

	if (error || (error = place_data(op)))
		return error;

	unsigned traits = request_traits(request);

	op->actor.sends_barriers = request->hints & HINT_RECALLS;

	if (((traits & OP_KEPT) && !net->keep) || (net->standing && !is_long_poll(op)))
		return -EPROTO;
	if ((traits & OP_MODIFIES) && op->rights.read_only)
		return -EROFS;
	if (request->file)
		op->file = files_get(&op->session->files, request->file);
	if (request->file2)
		op->file2 = files_get(&op->session->files, request->file2);
	if (op->file && op->file->access.flags)
		op->user = ledger_user(&op->sessions->ledger, op->file->access.uid);
	else if (op_table[request->op].request_fields & HAS_CALLER)
		op->user = ledger_user(&op->sessions->ledger,
		                       rights_uid(&op->rights, request->caller.uid));
	if (op->user)
		op->user->running++;
	if ((handlers[request->op].flags & NEEDS_FILE) && !op->file)
		return request->file ? -STATUS_NOT_OPEN : -EBADF;
	if (op->file && !op->file->access.flags && request->op != OP_RELEASE &&
	    request->op != OP_HOLD)
		return -EBADF;
	if (op->file && (request->hints & HINT_WATCH) && (traits & (OP_READS | OP_WRITES)))
		holder_caches_pages(op->file->holder);
	if (request->hints & HINT_CHECK_PATH)
		op->reply.last_notice = notice_queue_unawaited_loss(op->session->subscriber.queue,
		                                                    request->last_notice);
	return op->reply.last_notice ? -STATUS_UNHEARD : 0;
}

void op_serve(struct io_thread *io_thread, struct service_call *net)
{
	struct server_op *op = net->scratch;

	op->net = net;
	op->io_thread = io_thread;
	op->session = net->peer->context;
	op->sessions = op->session->sessions;
	op->rights = server_session_rights(op->session);
	op->began_ns = loop_now_ns(op->io_thread->loop);
	op->reply = (struct file_reply){0};
	op->actor = (struct actor){.subscriber = &op->session->subscriber};
	op->room = (char *)net->reply + HEAD_ROOM;
	op->room_size = INLINE_DATA_MAX;
	op->file = op->file2 = NULL;
	op->moved = 0;
	op->user = NULL;
	op->cost = (struct cost){0};
	op->charged_ns = net->received_ns;
	charge(op, &op->cost.queue_ns);

	int result = admit(op);

	if (!is_long_poll(op))
		op->session->usage.running++;
	if (!result)
		result = handlers[op->request.op].flags & TRY_ON_LOOP ? run(op) : WOULD_BLOCK;
	op_continue(op, result);
}
