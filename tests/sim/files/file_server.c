/* The file protocol on the model's disk, with src/server's own queue of notices. It is as forgetful
 * as the protocol allows: each subscription lapses at the first moment that it may. */
#include <dirent.h>
#include <linux/fs.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "sim/files/world.h"

#define FILES_MAX 1024u
#define SETTLE_NS MS(100)

struct file_session {
	struct list link;
	struct sim_server *server;
	struct notice_queue queue;
	uint64_t interest_ns[INODES_MAX], watch_ns[INODES_MAX]; /* until when */
	uint8_t files[FILES_MAX];
	uint64_t lock_owners[INODES_MAX];
};

struct served {
	struct service_call *call;
	struct file_session *session;
	struct file_request request;
	struct file_reply reply;
	struct timer timer;
	struct notice_queue_reader reader;
	bool has_run;
	unsigned tries;
	uint8_t handle, data[INLINE_DATA_MAX];
};

static void post(struct file_session *session, enum notice_kind kind, unsigned ino,
                 const char *name, bool moves_paths)
{
	notice_queue_post(&session->queue, &(struct notice){kind, ino, span_of_text(name)},
	                  moves_paths);
}

static void notify_change(const struct served *op, unsigned ino, enum notice_kind kind)
{
	list_for_each(session, &world.sessions, struct file_session, link)
		if (ino && session != op->session && session->interest_ns[ino] > now_ns())
			post(session, kind, ino, "", false);
}

static void notify_name(const struct served *op, unsigned directory, enum name name)
{
	list_for_each(session, &world.sessions, struct file_session, link)
		if (session != op->session && session->watch_ns[directory] > now_ns())
			post(session, NOTICE_NAME, directory, name_texts[name], name >= NAME_D);
}

void file_server_report(enum notice_kind kind, unsigned directory, enum name name, unsigned ino)
{
	list_for_each(session, &world.sessions, struct file_session, link) {
		if (session->watch_ns[directory] > now_ns())
			post(session, kind, directory, name_texts[name], kind == NOTICE_NAME);
		if (session->watch_ns[ino] > now_ns())
			post(session, kind == NOTICE_NAME ? NOTICE_ATTRIBUTES : kind, ino, "",
			     false);
	}
}

void file_server_overflow(void)
{
	trace("trouble: the notices overflow");
	world.overflow_ns = now_ns();
	list_for_each(session, &world.sessions, struct file_session, link)
		notice_queue_post_missed(&session->queue);
}

static unsigned ino_of(struct span handle)
{
	return handle.length ? (uint8_t)handle.at[0] : 0;
}

static enum name name_of(struct span name)
{
	enum name found = NAME_A;

	while (!span_equal(name, span_of_text(name_texts[found])))
		found++;
	return found;
}

static unsigned child_of(struct span directory, struct span name)
{
	return directory.length ? disk_current(ino_of(directory))->children[name_of(name)] : 0;
}

static void subscribe(const struct served *op, uint64_t *until_ns)
{
	if (world.undone != UNDONE_RENEWAL || op->request.op != OP_GETATTR || !op->request.file)
		*until_ns = now_ns() + MS(SUBSCRIPTION_MS);
}

/* `blocks` carries the number of the version, for the checks. */
static struct attributes describe(struct served *op, unsigned ino, unsigned seen_in)
{
	const struct inode *inode = &world.inodes[ino];
	struct timespec time = {(time_t)(inode->changed_ns / NS_PER_S),
	                        (long)(inode->changed_ns % NS_PER_S)};
	bool is_placed = seen_in && inode->parent == seen_in;
	bool by_itself =
		S_ISDIR(inode->type) || (!is_placed && op->request.op == OP_GETATTR &&
	                                 op->request.file && op->session->files[op->request.file]);

	subscribe(op, &op->session->interest_ns[ino]);
	subscribe(op, &op->session->watch_ns[seen_in]);
	if (by_itself)
		subscribe(op, &op->session->watch_ns[ino]);
	return (struct attributes){.ino = ino,
	                           .size = disk_current(ino)->size,
	                           .blocks = inode->version_count - 1,
	                           .mtime = time,
	                           .ctime = time,
	                           .mode = inode->type,
	                           .nlink = inode->nlink,
	                           .flags = world.features ? ATTRIBUTE_BUFFERED : 0,
	                           .grant_ms =
	                                   is_placed || by_itself ? GRANT_LONG_MS : GRANT_SHORT_MS,
	                           .limit = is_placed || by_itself ? LIMIT_NONE : LIMIT_UNPLACED};
}

static struct entry describe_entry(struct served *op, unsigned ino, unsigned directory)
{
	op->handle = (uint8_t)ino;
	return (struct entry){span_of(&op->handle, 1), describe(op, ino, directory), GRANT_LONG_MS};
}

static bool is_at_place(const struct file_request *request)
{
	return child_of(request->node2, request->name) == ino_of(request->node);
}

static int describe_node(struct served *op)
{
	const struct file_request *request = &op->request;

	op->reply.entry.attributes = describe(op, ino_of(request->node),
	                                      is_at_place(request) ? ino_of(request->node2) : 0);
	return 0;
}

static void truncate_file(struct served *op, unsigned ino, uint64_t size)
{
	disk_truncate(ino, (uint32_t)size);
	notify_change(op, ino, NOTICE_CONTENTS);
}

static void install(struct served *op, unsigned ino)
{
	INSIST(op->request.file < FILES_MAX, "too many opens");
	op->session->files[op->request.file] = (uint8_t)ino;
	op->reply.ticket = span_of_text("ticket");
	if (op->request.op != OP_RECLAIM && (op->request.flags & OPEN_TRUNCATE))
		truncate_file(op, ino, 0);
}

static int serve_open(struct served *op, unsigned ino)
{
	const struct file_request *request = &op->request;
	uint64_t size = disk_current(ino)->size;
	bool is_old = request->flags & OPEN_CHECK;

	if (is_old && !is_at_place(request))
		return -ESTALE;
	if (!(request->flags & OPEN_TRUNCATE) &&
	    (is_old ? size != request->cached_size
	            : (request->hints & HINT_CHECK_PLACE) && size < request->cached_size))
		return -ESTALE;
	install(op, ino);
	if (now_ns() >= world.inodes[ino].changed_ns + SETTLE_NS)
		op->reply.version = world.inodes[ino].changed_ns;
	if ((request->flags & OPEN_CONTENTS) && size <= PAGE &&
	    (!op->reply.version || op->reply.version != request->cached_version))
		op->reply.data = span_of(memcpy(op->data, disk_current(ino)->bytes, size), size);
	return describe_node(op);
}

static int serve_create(struct served *op, unsigned directory)
{
	enum name name = name_of(op->request.name);
	unsigned ino = disk_current(directory)->children[name];

	if (!ino) {
		if (!(ino = disk_create(directory, name)))
			return -ENOSPC;
		op->reply.flags = CREATED;
		op->request.flags &= ~(uint32_t)OPEN_TRUNCATE;
		notify_name(op, directory, name);
	}
	install(op, ino);
	op->reply.entry = describe_entry(op, ino, directory);
	return 0;
}

static int serve_removal(struct served *op, unsigned directory)
{
	const struct file_request *request = &op->request;
	unsigned ino = child_of(request->node, request->name);
	enum name name = name_of(request->name);

	if (!ino)
		return -ENOENT;
	if (request->op == OP_UNLINK) {
		disk_unlink(directory, name);
	} else {
		notify_change(op, child_of(request->node2, request->name2), NOTICE_ATTRIBUTES);
		disk_rename(directory, name, name_of(request->name2),
		            request->flags & RENAME_EXCHANGE);
		notify_name(op, directory, name_of(request->name2));
	}
	notify_name(op, directory, name);
	notify_change(op, ino, NOTICE_ATTRIBUTES);
	return 0;
}

static int serve_write(struct served *op, unsigned ino)
{
	const struct file_request *request = &op->request;
	uint8_t number = (uint8_t)request->data.at[0];
	struct write *write = &world.writes[number];
	uint32_t size = disk_current(ino)->size;
	uint32_t offset = request->flags & WRITE_APPEND ? size : (uint32_t)request->offset;

	if ((request->flags & WRITE_IN_ORDER) && world.undone != UNDONE_WRITE_ORDER &&
	    size < offset - (request->flags >> WRITE_GAP_SHIFT))
		return -STATUS_EARLY;
	for (const struct write *earlier = &world.writes[1]; earlier < write; earlier++)
		INSIST(!world.is_log || world.trouble_from_ns || earlier->ino != ino ||
		               earlier->mount != write->mount || earlier->appends ||
		               !earlier->returned_ns || earlier->applied_ns ||
		               earlier->offset + earlier->length > offset || offset <= size,
		       "file %u grew over a write that was on its way", ino);
	if (!disk_write(ino, offset, number, request->data.length))
		return -EFBIG;
	if (!write->applied_ns)
		write->applied_ns = now_ns();
	write->offset = op->reply.offset = offset;
	op->reply.length = request->data.length;
	notify_change(op, ino, NOTICE_CONTENTS);
	return 0;
}

static int serve_write_batch(struct served *op, unsigned ino)
{
	struct file_request batch = op->request;
	struct reader pieces = reader_of(batch.data.at, batch.data.length);
	uint64_t moved = 0;
	int error = 0;

	for (struct piece piece; !error && piece_read(&pieces, &piece); op->request.flags = 0) {
		op->request.offset = piece.offset;
		op->request.data = piece.bytes;
		error = serve_write(op, ino);
		moved += error ? 0 : piece.bytes.length;
	}
	op->request = batch;
	op->reply.length = moved;
	return moved ? 0 : error;
}

static int serve_read(struct served *op, unsigned ino)
{
	const struct version *version = disk_current(ino);
	uint64_t offset = MIN(op->request.offset, version->size);
	uint64_t length = MIN(op->request.length, version->size - offset);

	op->reply.data = span_of(memcpy(op->data, version->bytes + offset, length), length);
	return 0;
}

static int serve_readdir(struct served *op, unsigned directory)
{
	struct writer writer = writer_of(op->data, sizeof(op->data));

	for (enum name name = NAME_A; name < NAME_COUNT; name++) {
		unsigned ino = disk_current(directory)->children[name];

		if (ino)
			listed_write(&writer,
			             &(struct listed){.next_offset = name + 1u,
			                              .ino = ino,
			                              .type = IFTODT(world.inodes[ino].type),
			                              .name = span_of_text(name_texts[name]),
			                              .has_entry = true,
			                              .entry = describe_entry(op, ino, directory)});
	}
	op->reply.flags = READDIR_END;
	op->reply.data = span_of(op->data, writer.length);
	op->reply.entry.attributes = describe(op, directory, 0);
	return 0;
}

static int serve_lock(struct served *op, unsigned ino)
{
	uint64_t owner = op->request.lock.owner, *held = &op->session->lock_owners[ino];

	if (op->request.lock.type == LOCK_TYPE_NONE) {
		*held = *held == owner ? 0 : *held;
		list_for_each(session, &world.sessions, struct file_session, link)
			post(session, NOTICE_UNLOCKED, ino, "", false);
		return 0;
	}
	list_for_each(session, &world.sessions, struct file_session, link)
		if (!session->server->crashed && session->lock_owners[ino] &&
		    session->lock_owners[ino] != owner)
			return -EAGAIN;
	*held = owner;
	world.granted_ns[owner] = now_ns();
	return 0;
}

static int check_names(struct served *op)
{
	const struct file_request *request = &op->request;
	struct notice_queue *queue = &op->session->queue;
	bool opens = request->op == OP_OPEN || request->op == OP_CREATE;

	if (opens && (request->flags & OPEN_CHECK) && queue->last_move > request->last_notice)
		return -ESTALE;
	if ((request->hints & HINT_CHECK_PATH) && world.undone != UNDONE_PATH_CHECK &&
	    (op->reply.last_notice = notice_queue_unheard_move(queue, request->last_notice)))
		return -STATUS_UNHEARD;
	if ((request->hints & HINT_CHECK_PLACE) && world.undone != UNDONE_PLACE_CHECK &&
	    !is_at_place(request))
		return -ESTALE;
	return 0;
}

static int serve_on_file(struct served *op)
{
	unsigned ino = op->session->files[op->request.file];

	if (!ino)
		return -STATUS_NOT_OPEN;
	if (op->request.op == OP_LOCK)
		return serve_lock(op, ino);
	if (op->request.op == OP_WRITE_BATCH)
		return serve_write_batch(op, ino);
	return op->request.op == OP_READ ? serve_read(op, ino) : serve_write(op, ino);
}

static int run(struct served *op)
{
	const struct file_request *request = &op->request;
	unsigned ino = ino_of(request->node);
	int error = check_names(op);

	if (error)
		return error;
	switch (request->op) {
	case OP_ATTACH:
		op->reply.entry = describe_entry(op, ROOT_INO, 0);
		return 0;
	case OP_LOOKUP:
		subscribe(op, &op->session->watch_ns[ino]);
		if (!child_of(request->node, request->name))
			return -ENOENT;
		op->reply.entry = describe_entry(op, child_of(request->node, request->name), ino);
		return 0;
	case OP_SETATTR:
		truncate_file(op, ino, request->change.size);
		return describe_node(op);
	case OP_GETATTR:
		describe_node(op);
		if ((request->hints & HINT_STABLE) &&
		    now_ns() >= world.inodes[ino].changed_ns + SETTLE_NS)
			op->reply.entry.attributes.flags |= ATTRIBUTE_STABLE;
		return 0;
	case OP_OPEN:
		return serve_open(op, ino);
	case OP_CREATE:
	case OP_UNLINK:
	case OP_RENAME:
		error = request->op == OP_CREATE ? serve_create(op, ino) : serve_removal(op, ino);
		op->reply.parent = describe(op, ino, 0);
		return error;
	case OP_RECLAIM:
		install(op, ino);
		return 0;
	case OP_RELEASE:
		op->session->files[request->file] = 0;
		return 0;
	case OP_READDIR:
		return serve_readdir(op, ino);
	case OP_STATFS:
		return 0;
	default:
		return serve_on_file(op);
	}
}

static void reply(struct served *op)
{
	struct service_call *call = op->call;
	struct writer writer = writer_of(call->reply, NET_BODY_MAX);
	struct span data = op->reply.status ? (struct span){0} : op->reply.data;

	reply_encode(&writer, op->request.op, &op->reply);

	size_t head = writer.length;

	if (data.length && call->direction == BULK_TO_CLIENT)
		memcpy(call->bulk, data.at, data.length);
	else if (data.length)
		write_bytes(&writer, data.at, data.length);
	service_reply(call, writer.length, head,
	              call->direction == BULK_TO_CLIENT ? data.length : 0);
}

static void wait_for_storage(struct served *op, uint64_t most_ns)
{
	timer_start(op->session->server->loops[op->call->thread], &op->timer, pick(most_ns));
}

static void work(struct timer *timer)
{
	struct served *op = container_of(timer, struct served, timer);

	if (op->request.op == OP_NOTICES) {
		struct writer writer = writer_of(op->data, sizeof(op->data));

		notice_queue_collect(&op->session->queue, &writer, &op->reply);
		op->reply.data = span_of(op->data, writer.length);
	} else if (!op->has_run && !op->session->server->crashed) {
		op->reply.status = (uint32_t)-run(op);
		op->has_run = op->reply.status != STATUS_EARLY || ++op->tries > 3;
		wait_for_storage(op, pick(20) ? US(50) : MS(2));
		return;
	} else if (!op->has_run) {
		op->reply.status = EIO;
	}
	reply(op);
}

static void notices_arrived(struct post *wake)
{
	wait_for_storage(container_of(wake, struct served, reader.wake), MS(3));
}

static void serve(void *owner, struct service_call *call)
{
	struct served *op = call->scratch;

	memset(op, 0, offsetof(struct served, data));
	op->call = call;
	op->session = call->peer->context;
	op->timer.fire = work;
	INSIST(!request_decode(&op->request, call->request, call->request_length), "a bad request");
	op->reader = (struct notice_queue_reader){op->session->server->loops[call->thread],
	                                          {.run = notices_arrived}};
	if (op->request.op != OP_NOTICES ||
	    !notice_queue_wait(&op->session->queue, op->request.last_notice, &op->reader))
		wait_for_storage(op, pick(20) ? US(50) : MS(2));
}

static int begin(void *owner, struct peer *peer, const struct key *key, const union address *from,
                 struct failure *refusal)
{
	struct file_session *session = peer->context = xcalloc(1, sizeof(*session));

	session->server = owner;
	notice_queue_init(&session->queue);
	/* From the seed, so that a history replays. */
	session->queue.first = session->queue.acknowledged = session->queue.last =
		((uint64_t)pick(1u << 30) << 20) + 1;
	list_append(&world.sessions, &session->link);
	return 0;
}

static void closing(void *owner, struct peer *peer)
{
	struct file_session *session = peer->context;

	list_remove(&session->link);
	notice_queue_close(&session->queue);
}

static void end(void *owner, struct peer *peer, enum peer_end why)
{
	struct file_session *session = peer->context;

	notice_queue_fini(&session->queue);
	free(session);
}

void file_server_adapt(struct service_config *config, struct service_ops *ops)
{
	config->features = world.features;
	config->scratch_size = sizeof(struct served);
	ops->begin = begin;
	ops->closing = closing;
	ops->end = end;
	ops->serve = serve;
}
