#include "ring/jobs.h"

#include <stdlib.h>

#include "client/client.h"

#define RUNNING_BYTES_MAX (8 * MIB)
/* How often a read_file begins again because the file was replaced between two of its chunks. */
#define RESTARTS_MAX 16

struct job {
	struct list link;
	struct jobs *jobs;
	struct attachment *attachment;
	struct ring_call call;
	/* Chunks have started up to `started`. A short one lowers `end`, and leaves its error. */
	size_t started, end;
	int error;
	unsigned running, restarts;
	bool has_clean_pages;
	struct turn turn;  /* see client_expect_write() */
	uint64_t identity; /* of the file that a read_file has begun to read */
	char path[];
};

struct attachment *attachment_new(struct file *file, struct node *directory, uint32_t tid,
                                  const struct caller *caller)
{
	size_t size = caller->group_count * sizeof(uint32_t);
	struct attachment *attachment = xmalloc(sizeof(*attachment) + size);

	*attachment = (struct attachment){.references = 1,
	                                  .file = file,
	                                  .directory = directory,
	                                  .tid = tid,
	                                  .caller = *caller};
	if (size)
		attachment->caller.groups = memcpy(attachment->groups, caller->groups, size);
	return attachment;
}

void attachment_put(struct client_lane *lane, struct attachment *attachment)
{
	if (--attachment->references)
		return;
	file_put(lane, attachment->file);
	node_put(lane->client, attachment->directory);
	free(attachment);
}

void jobs_init(struct jobs *jobs)
{
	list_init(&jobs->waiting);
	list_init(&jobs->spare);
	for (size_t i = 0; i < CHUNKS_MAX; i++)
		list_append(&jobs->spare, &jobs->chunks[i].link);
}

static void give(struct jobs *jobs, const struct ring_call *call, int64_t result)
{
	struct ring_stats *stats = jobs->stats;

	stats->calls++;
	if (result < 0)
		stats->errors++;
	else
		*(call->op == RING_WRITE ? &stats->written_bytes : &stats->read_bytes) +=
			(size_t)result;
	jobs->give(jobs, (struct plaitfs_done){call->tag, result});
}

/* A short read would pass for the end of the file, so only a write can end short with an error. */
static void end_if_idle(struct job *job)
{
	struct jobs *jobs = job->jobs;
	bool failed = job->error && !(job->call.op == RING_WRITE && job->end);

	if (job->running || list_is_linked(&job->link))
		return;
	jobs->count--;
	give(jobs, &job->call, failed ? job->error : (int64_t)job->end);
	order_leave(&job->turn);
	attachment_put(jobs->lane, job->attachment);
	free(job);
}

static int check(const struct jobs *jobs, const struct ring_call *call,
                 const struct attachment *attachment)
{
	if (call->op < RING_READ || call->op > RING_READ_FILE)
		return -EINVAL;
	if (!attachment)
		return -EBADF;
	if (call->at > jobs->buffer.size || call->length > jobs->buffer.size - call->at)
		return -EFAULT;
	if (call->offset > INT64_MAX - call->length)
		return -EINVAL;
	if (call->op == RING_READ_FILE)
		return attachment->file                     ? -ENOTDIR
		       : call->path_length >= RING_PATH_MAX ? -ENAMETOOLONG
		                                            : attachment->refusal;
	if (!attachment->file)
		return -EISDIR;
	return attachment->file->access & (call->op == RING_READ ? OPEN_READ : OPEN_WRITE) ? 0
	                                                                                   : -EBADF;
}

void jobs_add(struct jobs *jobs, const struct ring_call *call, struct attachment *attachment,
              const char *path)
{
	size_t path_length = call->op == RING_READ_FILE ? call->path_length : 0;
	int error = check(jobs, call, attachment);

	if (error || (!call->length && call->op != RING_READ_FILE)) {
		give(jobs, call, error);
		return;
	}

	struct job *job = xmalloc(sizeof(*job) + path_length + 1);

	*job = (struct job){
		.jobs = jobs, .attachment = attachment, .call = *call, .end = call->length};
	memcpy(job->path, path, path_length);
	job->path[path_length] = '\0';
	if (call->op == RING_WRITE)
		client_expect_write(&job->turn, jobs->lane, attachment->file);
	attachment->references++;
	jobs->count++;
	list_append(&jobs->waiting, &job->link);
}

static char *bytes_of(const struct chunk *chunk)
{
	return chunk->job->jobs->buffer.base + chunk->job->call.at + chunk->skip;
}

static void end_at(struct job *job, size_t end, int error)
{
	if (end > job->end)
		return;
	job->end = end;
	job->error = error;
	list_remove(&job->link);
}

/* Its chunks go one after another, since most files end within the first. */
static void continue_file(struct job *job, const struct chunk *chunk, const struct call *call)
{
	uint64_t identity = hash_number(call->reply.ino) ^ call->reply.stamp;

	job->started = chunk->skip + call->reply.data.length;
	if (chunk->skip && identity != job->identity) {
		job->started = 0;
		if (++job->restarts > RESTARTS_MAX) {
			end_at(job, 0, -ESTALE);
			return;
		}
	} else if (call->reply.data.length < call->request.length || job->started == job->end) {
		end_at(job, job->started, 0);
		return;
	}
	job->identity = identity;
	list_append(&job->jobs->waiting, &job->link);
}

static void chunk_done(struct call *call)
{
	struct chunk *chunk = call->context;
	struct job *job = chunk->job;
	struct jobs *jobs = job->jobs;
	struct span data = call->reply.data;
	size_t moved = call->error                  ? 0
	               : job->call.op == RING_WRITE ? call->reply.length
	                                            : data.length;

	if (moved && job->call.op != RING_WRITE && data.at != bytes_of(chunk))
		memcpy(bytes_of(chunk), data.at, moved);
	job->running--;
	if (job->call.op == RING_READ_FILE && !call->error)
		continue_file(job, chunk, call);
	else if ((moved < chunk->length || call->error) && (!chunk->skip || chunk->skip < job->end))
		end_at(job, chunk->skip + moved, call->error);
	chunk->call = NULL;
	jobs->running_bytes -= chunk->length;
	list_prepend(&jobs->spare, &chunk->link);
	end_if_idle(job);
	jobs->changed(jobs);
}

static bool is_exposed(const struct jobs *jobs)
{
	return jobs->may_pin && !jobs->buffer.was_refused;
}

static void start_chunk(struct jobs *jobs, struct job *job)
{
	const struct attachment *attachment = job->attachment;
	struct chunk *chunk = list_pop(&jobs->spare, struct chunk, link);
	struct requester from = {.lane = jobs->lane,
	                         .tid = attachment->tid,
	                         .caller = attachment->caller,
	                         .done = chunk_done,
	                         .context = chunk,
	                         .call = &chunk->call};
	uint64_t offset = job->call.offset + job->started;

	chunk->job = job;

	chunk->skip = job->started;
	chunk->length = MIN(job->end - job->started, client_io_max(jobs->lane->client));
	jobs->running_bytes += chunk->length;
	job->running++;
	job->started += chunk->length;
	/* An append is whole, or short. */
	if (job->call.op == RING_WRITE && (attachment->flags & WRITE_APPEND))
		job->end = job->started;
	if (job->started == job->end || job->call.op == RING_READ_FILE)
		list_remove(&job->link);

	struct io_bytes bytes = {bytes_of(chunk), chunk->length,
	                         .region = is_exposed(jobs) ? &jobs->buffer : NULL};

	if (job->call.op == RING_READ)
		client_read(&from, attachment->file, offset, bytes, READ_FOR_RING);
	else if (job->call.op == RING_WRITE)
		client_write(&from, attachment->file, offset, bytes, WRITE_FROM_RING,
		             attachment->flags | (chunk->skip ? WRITE_CONTINUES : 0));
	else
		client_read_file(&from, attachment->directory, job->path, chunk->skip, bytes,
		                 attachment->flags);
}

static void pages_are_clean(struct cache_wait *wait)
{
	struct jobs *jobs = container_of(wait, struct jobs, page_wait);

	jobs->awaits_pages = false;
	jobs->changed(jobs);
}

void jobs_run(struct jobs *jobs)
{
	size_t bytes_max = is_exposed(jobs)
	                           ? RUNNING_BYTES_MAX
	                           : MIN(RUNNING_BYTES_MAX, pool_size(jobs->lane->pool) / 4);

	for (struct job *job;
	     !jobs->awaits_pages && (job = list_first(&jobs->waiting, struct job, link));) {
		struct file *file = job->attachment->file;

		if (jobs->is_cancelled) {
			end_at(job, job->started, -EINTR);
			end_if_idle(job);
		} else if (list_is_empty(&jobs->spare) || jobs->running_bytes >= bytes_max) {
			break;
		} else if (file && !job->has_clean_pages) {
			job->has_clean_pages = true;
			jobs->page_wait.lane = jobs->lane;
			jobs->page_wait.done = pages_are_clean;
			jobs->awaits_pages = client_write_back_pages(&jobs->page_wait, file->node);
		} else {
			start_chunk(jobs, job);
		}
	}
}

void jobs_cancel(struct jobs *jobs)
{
	jobs->is_cancelled = true;
	for (size_t i = 0; i < CHUNKS_MAX; i++)
		if (jobs->chunks[i].call)
			call_cancel(jobs->chunks[i].call);
}
