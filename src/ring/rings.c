/* Whatever touches the program runs on a worker, and then the ring's lane takes over. */
#include "ring/rings.h"

#include <stdlib.h>
#include <sys/resource.h>

#include "net/rdma/rdma.h"
#include "ring/ring.h"
#include "util/log.h"

#define USER_RINGS_MAX 256u
#define RINGS_MAX 4096u

struct rings {
	struct client *client;
	struct workers *workers;
	dev_t device;
	uint64_t user_bytes;
	unsigned count_max;
	struct ring_stats stats;

	pthread_mutex_t lock;
	pthread_cond_t emptied;
	struct list all;
	unsigned attaching, next_lane;
	atomic_bool is_closing;
};

/* A ring, from before it has memory until after it has none. */
struct member {
	struct rings *rings;
	struct list link;
	uint64_t id;       /* secret, and its lane's number modulo the lanes */
	uint32_t tid, uid; /* with no tid, it was inherited in an upgrade */
	struct ring_setup setup;
	struct ring_answer answer;
	int error;
	size_t pinned_bytes;
	struct work work;
	struct ring ring;
};

struct attaching {
	struct rings *rings;
	uint64_t id;
	struct attachment *attachment;
	struct ring_answer answer;
	struct work work;
};

static struct client_lane *lane_of(struct rings *rings, uint64_t id)
{
	return client_lane(rings->client, (unsigned)(id % client_lane_count(rings->client)));
}

int rings_new(struct client *client, dev_t device, uint64_t user_bytes, struct rings **out)
{
	struct workers *workers;
	struct rlimit files;
	int error = workers_new(RINGS_MAX, &workers);

	if (error)
		return error;
	REQUIRE(!getrlimit(RLIMIT_NOFILE, &files));
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);

	struct rings *rings = *out = xcalloc(1, sizeof(*rings));

	rings->client = client;
	rings->workers = workers;
	rings->device = device;
	rings->user_bytes = user_bytes;
	/* Each has three descriptors, and the paths need theirs. */
	rings->count_max = (unsigned)MIN(files.rlim_max / 4, RINGS_MAX);
	pthread_mutex_init(&rings->lock, NULL);
	pthread_cond_init(&rings->emptied, NULL);
	list_init(&rings->all);
	return 0;
}

const struct ring_stats *rings_stats(const struct rings *rings)
{
	return &rings->stats;
}

static int admit(struct rings *rings, struct member *member)
{
	uint64_t size = member->ring.shared.layout.size, bytes = size;
	unsigned count = 0, lanes = client_lane_count(rings->client);

	pthread_mutex_lock(&rings->lock);
	list_for_each(other, &rings->all, struct member, link) {
		count += other->uid == member->uid;
		bytes += other->uid == member->uid ? other->ring.shared.layout.size : 0;
	}

	int error = count >= USER_RINGS_MAX || rings->stats.rings >= rings->count_max ? -EMFILE
	            : bytes > rings->user_bytes                                       ? -ENOMEM
	                                                                              : 0;

	if (!error) {
		member->id = (member->id >> 2) / lanes * lanes + rings->next_lane++ % lanes;
		list_append(&rings->all, &member->link);
		rings->stats.rings++;
		rings->stats.memory_bytes += size;
	}
	pthread_mutex_unlock(&rings->lock);
	return error;
}

static void dispose(struct work *work)
{
	struct member *member = container_of(work, struct member, work);
	struct rings *rings = member->rings;

	transport_rdma_unpin(member->pinned_bytes);
	shared_parts_close(&member->ring.shared);
	pthread_mutex_lock(&rings->lock);
	list_remove(&member->link);
	rings->stats.rings--;
	rings->stats.memory_bytes -= member->ring.shared.layout.size;
	pthread_cond_signal(&rings->emptied);
	pthread_mutex_unlock(&rings->lock);
	free(member);
}

static void ring_ended(struct ring *ring)
{
	struct member *member = container_of(ring, struct member, ring);

	member->work = (struct work){.run = dispose, .slow = true};
	workers_submit(ring->workers, &member->work);
}

static void open_parts(struct work *work)
{
	struct member *member = container_of(work, struct member, work);
	struct shared_parts *shared = &member->ring.shared;
	struct jobs *jobs = &member->ring.jobs;

	member->error =
		member->tid ? shared_parts_open(shared, member->tid, member->uid, &member->setup)
			    : shared_parts_map(shared);
	if (member->error)
		return;
	region_init(&jobs->buffer, shared->memory + shared->layout.buffer,
	            member->setup.buffer_size);
	jobs->may_pin = transport_rdma_pin(jobs->buffer.size, &member->pinned_bytes);
}

static void start_ring(struct post *post)
{
	struct member *member = container_of(post, struct member, work.done);
	int error = member->error               ? member->error
	            : member->rings->is_closing ? -ENOTCONN
	                                        : ring_open(&member->ring);

	member->answer.run(member->answer.context, error ? error : (int64_t)member->id);
	if (error)
		ring_ended(&member->ring);
}

static struct member *member_new(struct rings *rings, uint32_t uid, const struct ring_setup *setup)
{
	struct member *member = xcalloc(1, sizeof(*member));
	struct ring *ring = &member->ring;

	member->rings = rings;
	member->uid = uid;
	member->setup = *setup;
	ring->shared.layout = ring_layout_of(setup->depth, setup->buffer_size);
	ring->depth = setup->depth;
	ring->workers = rings->workers;
	ring->ended = ring_ended;
	ring->jobs.stats = &rings->stats;
	return member;
}

static bool setup_is_valid(const struct ring_setup *setup)
{
	return setup->depth && setup->depth <= RING_DEPTH_MAX && setup->buffer_size &&
	       setup->buffer_size <= RING_BUFFER_MAX;
}

void rings_set_up(struct rings *rings, uint32_t tid, uint32_t uid, const struct ring_setup *setup,
                  struct ring_answer answer)
{
	int error = !rings->user_bytes ? -EOPNOTSUPP : !tid ? -ESRCH : 0;

	if (!setup_is_valid(setup))
		error = -EINVAL;
	if (error) {
		answer.run(answer.context, error);
		return;
	}

	struct member *member = member_new(rings, uid, setup);
	struct ring *ring = &member->ring;

	member->tid = tid;
	member->answer = answer;
	random_bytes(&member->id, sizeof(member->id));
	if ((error = admit(rings, member))) {
		free(member);
		answer.run(answer.context, error);
		return;
	}
	ring->jobs.lane = lane_of(rings, member->id);
	member->work = (struct work){.run = open_parts,
	                             .loop = ring->jobs.lane->loop,
	                             .done.run = start_ring,
	                             .slow = true};
	workers_submit(rings->workers, &member->work);
}

/* The open ring with this id, or with NULL any. On its lane, which alone can end it. */
static struct ring *find_open(struct rings *rings, struct client_lane *lane, const uint64_t *id)
{
	struct ring *found = NULL;

	pthread_mutex_lock(&rings->lock);
	list_for_each(member, &rings->all, struct member, link)
		if ((id ? member->id == *id : lane_of(rings, member->id) == lane) &&
		    member->ring.is_open)
			found = &member->ring;
	pthread_mutex_unlock(&rings->lock);
	return found;
}

/* The server follows a read_file's path, so it must be told what the kernel would have seen. */
static void inspect_program(struct work *work)
{
	struct attaching *attaching = container_of(work, struct attaching, work);
	struct attachment *attachment = attaching->attachment;

	attachment->flags = attaching->rings->client->kernel_skips_checks ||
	                                    program_is_privileged(attachment->tid)
	                            ? READ_FILE_PRIVILEGED
	                            : 0;
	if (!attachment->refusal)
		attachment->refusal =
			program_check_mounts(attachment->tid, attaching->rings->device);
}

static void attach_on_lane(struct post *post)
{
	struct attaching *attaching = container_of(post, struct attaching, work.done);
	struct rings *rings = attaching->rings;
	struct client_lane *lane = lane_of(rings, attaching->id);
	struct ring *ring = find_open(rings, lane, &attaching->id);
	int file = ring ? ring_attach(ring, attaching->attachment) : -ENOTCONN;

	if (file < 0)
		attachment_put(lane, attaching->attachment);
	attaching->answer.run(attaching->answer.context, file);
	free(attaching);
	pthread_mutex_lock(&rings->lock);
	rings->attaching--;
	pthread_cond_signal(&rings->emptied);
	pthread_mutex_unlock(&rings->lock);
}

void rings_attach(struct rings *rings, uint64_t id, struct attachment *attachment,
                  struct ring_answer answer)
{
	struct attaching *attaching = xmalloc(sizeof(*attaching));

	*attaching = (struct attaching){rings,
	                                id,
	                                attachment,
	                                answer,
	                                {.run = inspect_program,
	                                 .loop = lane_of(rings, id)->loop,
	                                 .done.run = attach_on_lane}};
	pthread_mutex_lock(&rings->lock);
	rings->attaching++;
	pthread_mutex_unlock(&rings->lock);
	if (attachment->directory)
		workers_submit(rings->workers, &attaching->work);
	else
		loop_post(attaching->work.loop, &attaching->work.done);
}

struct closing {
	struct rings *rings;
	struct client_lane *lane;
};

static void close_on_lane(void *context)
{
	struct closing *closing = context;

	for (struct ring *ring; (ring = find_open(closing->rings, closing->lane, NULL));)
		ring_close(ring);
}

void rings_free(struct rings *rings)
{
	if (!rings)
		return;
	rings->is_closing = true;
	for (unsigned i = 0; i < client_lane_count(rings->client); i++)
		loop_call(lane_of(rings, i)->loop, close_on_lane,
		          &(struct closing){rings, lane_of(rings, i)});
	pthread_mutex_lock(&rings->lock);
	while (!list_is_empty(&rings->all) || rings->attaching)
		pthread_cond_wait(&rings->emptied, &rings->lock);
	pthread_mutex_unlock(&rings->lock);
	workers_free(rings->workers);
	pthread_cond_destroy(&rings->emptied);
	pthread_mutex_destroy(&rings->lock);
	free(rings);
}

void rings_set_paused(struct rings *rings, struct client_lane *lane, bool is_paused)
{
	pthread_mutex_lock(&rings->lock);
	list_for_each(member, &rings->all, struct member, link)
		if (lane_of(rings, member->id) == lane && member->ring.is_open)
			ring_set_paused(&member->ring, is_paused);
	pthread_mutex_unlock(&rings->lock);
}

bool rings_are_at_rest(struct rings *rings)
{
	bool at_rest = true;

	pthread_mutex_lock(&rings->lock);
	list_for_each(member, &rings->all, struct member, link)
		at_rest &= member->ring.is_open && ring_is_at_rest(&member->ring);
	pthread_mutex_unlock(&rings->lock);
	return at_rest;
}

static void serialize_member(struct archive *archive, struct rings *rings, struct member *member)
{
	struct ring_setup setup = member ? member->setup : (struct ring_setup){0};
	uint32_t uid = member ? member->uid : 0;

	ARCHIVE(archive, uid);
	ARCHIVE(archive, setup.depth);
	ARCHIVE(archive, setup.buffer_size);
	if (!archive_expect(archive, setup_is_valid(&setup)))
		return;
	if (!member) {
		member = member_new(rings, uid, &setup);
		list_append(&rings->all, &member->link);
		rings->stats.rings++;
		rings->stats.memory_bytes += member->ring.shared.layout.size;
	}
	ARCHIVE(archive, member->id);
	ring_serialize(archive, rings->client, &member->ring);
}

void rings_serialize(struct archive *archive, struct rings *rings)
{
	size_t count = archive_count(archive, rings->stats.rings);

	list_for_each(member, &rings->all, struct member, link)
		serialize_member(archive, rings, member);
	for (size_t i = 0; archive->is_loading && i < count; i++)
		serialize_member(archive, rings, NULL);
}

static void open_again(void *context)
{
	struct member *member = context;
	struct ring *ring = &member->ring;
	int error = member->error ? member->error : ring_open(ring);

	if (!error) {
		ring_set_paused(ring, false);
		return;
	}
	log_error("a ring was lost in the upgrade: %s", error_text(error));
	for (size_t i = 0; i < RING_FILES_MAX; i++)
		if (ring->attachments[i])
			attachment_put(ring->jobs.lane, ring->attachments[i]);
	ring_ended(ring);
}

void rings_resume(struct rings *rings)
{
	struct list loaded;

	list_init(&loaded);
	list_splice(&loaded, &rings->all);
	for (struct member *member; (member = list_pop(&loaded, struct member, link));) {
		member->ring.jobs.lane = lane_of(rings, member->id);
		pthread_mutex_lock(&rings->lock);
		list_append(&rings->all, &member->link);
		pthread_mutex_unlock(&rings->lock);
		open_parts(&member->work);
		loop_call(member->ring.jobs.lane->loop, open_again, member);
	}
}
