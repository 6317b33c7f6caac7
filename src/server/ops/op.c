#include "server/ops/op.h"

#include "server/ops/internal.h"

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

/* clang-format off */
static const struct handler {
	int (*serve)(struct call *call);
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
};
/* clang-format on */

static uint32_t status_of(int result)
{
	int status = -result;

	if (status <= STATUS_ERRNO_MAX || (status >= STATUS_LOST && status <= STATUS_GRACE))
		return (uint32_t)status;
	return status == KERNEL_ENOTSUPP ? EOPNOTSUPP : EIO;
}

static void count(struct call *call)
{
	struct op_counters *counters = &call->shift->ops[call->request.op];

	counter_add(&counters->count, 1);
	if (call->reply.status)
		counter_add(&counters->errors, 1);
	if (call->request.op != OP_NOTICES)
		histogram_add(&counters->latency, monotonic_ns() - call->began_ns);
}

static void reply(struct call *call, int result)
{
	struct service_call *net = call->net;
	struct writer writer = writer_of(net->reply, NET_KEPT_MAX);
	uint32_t data_length = result ? 0 : call->reply.data.length;

	REQUIRE(result <= 0 && result > WOULD_BLOCK && data_length <= call->room_size);
	open_file_put(call->file);
	open_file_put(call->file2);
	call->reply.status = status_of(result);
	reply_encode(&writer, call->request.op, &call->reply);
	REQUIRE(!writer.failed);
	count(call);
	if (net->direction == BULK_TO_CLIENT) {
		service_reply(net, writer.length, writer.length, data_length);
		return;
	}
	memmove(net->reply + writer.length, call->room, data_length);
	service_reply(net, writer.length + data_length, writer.length, 0);
}

static int run(struct call *call)
{
	struct object *objects[] = {&call->node, &call->node2, &call->child, &call->child2};

	for (size_t i = 0; i < ARRAY_SIZE(objects); i++)
		object_init(objects[i]);

	int result = handlers[call->request.op].serve(call);

	for (size_t i = 0; i < ARRAY_SIZE(objects); i++)
		object_put(objects[i]);
	return result;
}

static void run_on_worker(struct work *work)
{
	struct call *call = container_of(work, struct call, work);

	call->result = run(call);
	/* Here, a last reference closes the file before the reply leaves. */
	if (!work->strand) {
		open_file_put(call->file);
		call->file = NULL;
	}
}

static void return_to_loop(struct post *post)
{
	struct call *call = container_of(post, struct call, work.done);

	reply(call, call->result);
}

static void hand_to_worker(struct call *call)
{
	const struct file_request *request = &call->request;
	unsigned flags = handlers[request->op].flags;
	const struct volume *volume =
		call->file ? &call->file->descriptor->volume : &call->tenant->tree->volume;

	/* Writes that wait for the disk gain from waiting side by side. */
	if (request->op == OP_WRITE && !(request->flags & WRITE_APPEND) &&
	    ((request->flags & (WRITE_SYNC_DATA | WRITE_SYNC_ALL)) || call->file->direct_fd >= 0 ||
	     !volume->local))
		flags = SLOW;
	call->work = (struct work){
		.run = run_on_worker,
		.loop = call->shift->loop,
		.done.run = return_to_loop,
		.strand = flags & IN_ORDER ? &call->file->strand : NULL,
		.slow = (flags & SLOW) || !volume->local,
	};
	counter_add(&call->shift->ops[request->op].handed_off, 1);
	if (!call->work.slow)
		loop_expect_work(call->shift->loop);
	workers_submit(call->server->workers, &call->work);
}

void call_continue(struct call *call, int result)
{
	if (result == WOULD_BLOCK)
		hand_to_worker(call);
	else if (result != UNDER_WAY)
		reply(call, result);
}

/* Points the request's data, or the room for the reply's, at the bulk buffer if there is one. */
static int place_data(struct call *call)
{
	const struct op_info *op = &op_table[call->request.op];
	struct service_call *net = call->net;

	if (net->direction == BULK_TO_SERVER) {
		if (!(op->request_fields & HAS_DATA) || call->request.data.length)
			return -EPROTO;
		call->request.data = span_of(net->bulk, net->bulk_length);
	} else if (net->direction == BULK_TO_CLIENT) {
		/* A wait for notices has no end, and would keep its buffer from everyone. */
		if (!(op->reply_fields & HAS_DATA) || call->request.op == OP_NOTICES)
			return -EPROTO;
		call->room = net->bulk;
		call->room_size = net->bulk_length;
	}
	return 0;
}

static int admit(struct call *call)
{
	struct file_request *request = &call->request;
	struct service_call *net = call->net;
	int error = request_decode(request, net->request, net->request_length);

	if (error || (error = place_data(call)))
		return error;

	unsigned traits = request_traits(request);

	if (((traits & OP_KEPT) && !net->keep) || (net->standing && request->op != OP_NOTICES))
		return -EPROTO;
	if ((traits & OP_MODIFIES) && call->rules.read_only)
		return -EROFS;
	if (request->file)
		call->file = files_get(&call->tenant->files, request->file);
	if (request->file2)
		call->file2 = files_get(&call->tenant->files, request->file2);
	if ((handlers[request->op].flags & NEEDS_FILE) && !call->file)
		return request->file ? -STATUS_NOT_OPEN : -EBADF;
	return 0;
}

void call_serve(void *owner, struct service_call *net)
{
	struct call *call = net->scratch;
	struct server *server = owner;

	call->net = net;
	call->server = server;
	call->shift = &server->shifts[net->thread];
	call->tenant = net->peer->context;
	call->rules = tenant_rules(call->tenant);
	call->began_ns = loop_now_ns(call->shift->loop);
	call->reply = (struct file_reply){0};
	call->room = (char *)net->reply + HEAD_ROOM;
	call->room_size = INLINE_DATA_MAX;
	call->file = call->file2 = NULL;
	call->moved = 0;

	int result = admit(call);

	if (!result)
		result = handlers[call->request.op].flags & TRY_ON_LOOP ? run(call) : WOULD_BLOCK;
	call_continue(call, result);
}
