/* Several real clients, each under a model of the kernel, and a model of the server, with the real
 * src/net between them. Programs make random system calls in virtual time, and each result is
 * checked against docs/consistency.md. All that happens follows from the seed. */
#pragma once

#include <setjmp.h>

#include "client/client.h"
#include "server/notify/queue.h"
#include "sim/sim.h"

#define PAGE 32u /* small, so that short files have many */
#define FILE_MAX (8 * PAGE)
#define MOUNTS_MAX 3u
#define INODES_MAX 96u
#define WRITES_MAX 255u /* each fills its bytes with its number */
#define THREADS_MAX 16u
#define US(count) ((uint64_t)(count)*1000)

/* Each directory has files a and b. The root also has directories d and e, and links to them. */
enum name {
	NAME_A,
	NAME_B,
	NAME_D,
	NAME_E,
	NAME_L,
	NAME_M,
	NAME_COUNT
};

#define ROOT_INO 1u
#define IN_ROOT NAME_A /* as a path's directory */

struct path {
	enum name directory, name;
};

extern const char *const name_texts[NAME_COUNT];

/* A fix that a run can undo, to show that the checks would notice. */
enum undone {
	UNDONE_NOTHING,
	UNDONE_EXTENDING,
	UNDONE_LAST_PAGE,
	UNDONE_RENEWAL,
	UNDONE_PLACE_CHECK,
	UNDONE_PATH_CHECK,
	UNDONE_WRITE_ORDER,
	UNDONE_MISSING_NAMES,
	UNDONE_COUNT
};

struct version {
	uint64_t from_ns;
	uint32_t size;
	bool is_truncated;
	uint8_t bytes[FILE_MAX];
	uint8_t children[NAME_COUNT];
};

struct inode {
	uint32_t type, nlink, parent;
	enum name name, target;
	bool has_moved;
	uint64_t changed_ns;
	struct version *versions; /* all that it has ever been */
	unsigned version_count;
};

struct write {
	unsigned mount, ino;
	uint32_t offset, length;
	bool appends;
	uint64_t returned_ns, applied_ns; /* 0 until then */
};

struct world {
	struct sim *sim;
	enum undone undone;
	uint64_t features;
	bool is_log;      /* its files only grow, and never over a hole */
	bool is_followed; /* one such file, whose tail many threads read all the while */
	bool has_rings;

	struct inode inodes[INODES_MAX];
	unsigned inode_count;
	struct write writes[WRITES_MAX + 1];
	unsigned write_count;
	uint64_t granted_ns[THREADS_MAX + 1]; /* by lock owner */
	struct list sessions;

	struct actor kernel_actor;
	struct kernel *kernels[MOUNTS_MAX];
	unsigned kernel_count, fibers, programs;
	struct list blocked;
	/* Notices are not promised between these. */
	uint64_t trouble_from_ns, trouble_until_ns;
	uint64_t overflow_ns; /* the latest */
	uint64_t checks;
};

extern struct world world;

static inline uint64_t now_ns(void)
{
	return sim_now_ns(world.sim);
}

static inline unsigned pick(uint64_t bound)
{
	return (unsigned)fabric_random(&world.sim->fabric, bound);
}

/* Prints a line of the history, if SIM_LOG is set. */
void trace(const char *format, ...) PRINTF_LIKE(1, 2);

/* fiber.c: the threads of the model. */

struct fiber {
	struct list link;
	const void *channel;
	struct timer timer;
	void (*run)(void *context);
	void *context;
	bool has_started;
	sigjmp_buf registers;
	char stack[96 * KIB];
};

void fiber_start(void (*run)(void *context), void *context);
void fiber_sleep(uint64_t duration_ns);
/* A point at which the scheduler may run others, seldom for long. */
void fiber_preempt(void);
void fiber_block(const void *channel);
void fibers_wake(const void *channel);
bool fiber_is_running(void);
void fibers_free(void);

/* disk.c: the exported directory, and its past. */

void disk_init(void);
void disk_fini(void);
struct version *disk_current(unsigned ino);
/* Whether version `index` was current at some time since then. */
bool disk_was_current(unsigned ino, unsigned index, uint64_t since_ns);
/* The directory that a path's first name leads to. */
unsigned disk_directory_at(enum name directory);
/* These give 0 when the disk is full. */
unsigned disk_create(unsigned directory, enum name name);
uint32_t disk_write(unsigned ino, uint32_t offset, uint8_t number, uint32_t length);
void disk_truncate(unsigned ino, uint32_t size);
void disk_unlink(unsigned directory, enum name name);
void disk_rename(unsigned directory, enum name from, enum name to, bool exchange);

/* file_server.c */

void file_server_adapt(struct service_config *config, struct service_ops *ops);
void file_server_overflow(void);
/* What the server's watches report of a local program's change. */
void file_server_report(enum notice_kind kind, unsigned directory, enum name name, unsigned ino);

/* promises.c. Each judges a call that began at `began_ns` and has just ended. */

struct view {
	unsigned mount, ino;
	uint64_t fresh_ns; /* it must show all that was done before */
};

void check_bytes(struct view view, uint64_t began_ns, uint32_t offset, const uint8_t *bytes,
                 uint32_t length);
/* With `at_most`, the file was found to end here or before. */
void check_size(struct view view, uint64_t began_ns, uint64_t size, bool at_most);
void check_version(unsigned ino, uint64_t began_ns, uint64_t index);
void check_listing(unsigned ino, uint64_t began_ns, unsigned names);
/* Unless the call `is_checked`, its path may be as old as a notice. */
void check_file(struct path path, uint64_t began_ns, bool is_checked, unsigned ino);
void check_directory(struct path path, uint64_t began_ns, bool is_checked, unsigned ino);
void check_error(struct path path, uint64_t began_ns, bool is_anonymous, bool has_lost_track,
                 bool is_rename, int error);

/* programs.c */

void programs_start(void);
