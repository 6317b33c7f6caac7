/* Running a ring's calls, on its lane. A call of any length is a job, which goes to the client in
 * chunks. Jobs start in order and only so many chunks run at once, so that a ring cannot crowd out
 * the mount's other work. */
#pragma once

#include "client/ops/io.h"
#include "lib/layout.h"

#define CHUNKS_MAX 128

struct ring_stats {
	_Atomic uint64_t rings, memory_bytes;
	_Atomic uint64_t calls, errors, read_bytes, written_bytes;
};

/* An open file, or a directory with the rights of whoever attached it. */
struct attachment {
	unsigned references;
	struct file *file;
	struct node *directory;
	uint32_t flags; /* WRITE_* or READ_FILE_* */
	int refusal;    /* for every read_file, or 0 */
	uint32_t tid;
	struct caller caller; /* with its groups below */
	uint32_t groups[];
};

struct chunk {
	struct list link;
	struct job *job;
	struct call *call;
	size_t skip, length;
};

struct jobs {
	/* The owner fills these in. */
	struct client_lane *lane;
	struct region buffer;
	bool may_pin; /* otherwise data is copied through the lane's pool */
	struct ring_stats *stats;
	/* Never from inside jobs_add(). It should have jobs_run() called soon. */
	void (*changed)(struct jobs *jobs);
	/* Once for each job, perhaps from inside jobs_add(). */
	void (*give)(struct jobs *jobs, struct plaitfs_done result);

	unsigned count;
	struct list waiting; /* the jobs with chunks still to start */
	bool is_cancelled, awaits_pages;
	struct cache_wait page_wait;
	size_t running_bytes;
	struct list spare;
	struct chunk chunks[CHUNKS_MAX];
};

/* With one reference. It takes over the reference to the file or the directory. */
struct attachment *attachment_new(struct file *file, struct node *directory, uint32_t tid,
                                  const struct caller *caller);
void attachment_put(struct client_lane *lane, struct attachment *attachment);

void jobs_init(struct jobs *jobs);
/* `call` is a private copy and `attachment` may be NULL. `path` is read once. */
void jobs_add(struct jobs *jobs, const struct ring_call *call, struct attachment *attachment,
              const char *path);
/* Starts what there is room for. */
void jobs_run(struct jobs *jobs);
/* Ends each as soon as the server can no longer reach its bytes. */
void jobs_cancel(struct jobs *jobs);
