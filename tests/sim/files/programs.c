/* The programs on the mounts and on the server, and the faults that befall them. */
#include "client/ops/open.h"
#include "sim/files/kernel.h"

/* For paths to time out and be dialled again. */
#define RECOVERY_NS MS(30000)

/* Each history leaves some things out, so that the others meet more often. */
static struct style {
	unsigned steps, directories, names;
	bool renames, swaps, truncates, locks, lists;
	uint64_t pause_ns, idle_ns;
} style;

struct program {
	struct thread thread;
	struct descriptor file, directory;
	struct view view;
	uint64_t began_ns, stale_ns;
	uint64_t renames_ns; /* when those that were running then began */
	bool writes;
};

static struct program programs[THREADS_MAX];

static struct path pick_path(void)
{
	static const enum name directories[] = {IN_ROOT, NAME_D, NAME_L, NAME_E};

	return (struct path){
		directories[style.swaps && pick(4) ? 1 + pick(3) : pick(style.directories)],
		pick(style.names)};
}

/* The mount's own renames count from when they return. */
static uint64_t walk_began_ns(const struct program *program)
{
	const struct overlap *renames = &program->thread.kernel->renames;

	/* Nothing shows that a walk was held up after it had passed a directory. */
	if (now_ns() > program->began_ns + WAKE_NS && style.swaps)
		return MIN(program->began_ns,
		           world.trouble_from_ns ? world.trouble_from_ns : UINT64_MAX) -
		       MS(100);
	if (renames->running || renames->ended_ns >= program->began_ns)
		return MIN(renames->began_ns, program->renames_ns);
	return program->renames_ns;
}

static bool succeeded(struct program *program, const char *call, struct path path, int result)
{
	/* The client cannot tell a second try after a long stop, or straight after one that failed.
	 */
	bool has_lost_track =
		program->thread.kernel->stopped_until_ns > program->began_ns + MS(5000) ||
		(program->stale_ns && program->stale_ns + MS(5000) > program->began_ns);

	if (result == -ESTALE)
		program->stale_ns = now_ns();
	trace("thread %u of mount %u: %s %s/%s gives %d", (unsigned)program->thread.owner,
	      program->view.mount, call,
	      path.directory == IN_ROOT ? "." : name_texts[path.directory], name_texts[path.name],
	      result);
	if (result == -ENOENT && program->thread.kernel->is_loose)
		check_file(path, walk_began_ns(program), false, 0);
	else if (result < 0)
		check_error(path, walk_began_ns(program), !program->thread.tid, has_lost_track,
		            !strcmp(call, "rename"), result);
	return result >= 0;
}

static bool begin(struct program *program)
{
	const struct overlap *renames = &program->thread.kernel->renames;

	trace("thread %u of mount %u begins a call", (unsigned)program->thread.owner,
	      program->view.mount);
	program->began_ns = now_ns();
	program->renames_ns = renames->running ? renames->began_ns : now_ns();
	return true;
}

#define CALL(program, name, path, result, call) \
	(begin(program) && succeeded(program, name, path, (result) = (call)))
#define NO_PATH ((struct path){0})

static void open_file(struct program *program)
{
	struct path path = pick_path();
	uint32_t flags = OPEN_READ;
	int ino;

	sys_close(&program->thread, &program->file);
	program->writes = world.is_followed ? !pick(5) : pick(3);
	if (program->writes)
		flags |= OPEN_WRITE | (pick(3) ? 0 : OPEN_APPEND | OPEN_DIRECT) |
		         (style.truncates && !pick(5) ? OPEN_TRUNCATE : 0);
	if (program->writes && !pick(3))
		flags = (flags & ~(uint32_t)OPEN_READ) | OPEN_MAY_BYPASS;
	if (!CALL(program, "open", path, ino,
	          sys_open(&program->thread, path, flags, program->writes, &program->file)))
		return;

	bool may_lag = program->thread.kernel->is_loose && !program->writes;

	check_file(path, walk_began_ns(program),
	           !may_lag && (world.features || (program->thread.tid && !world.trouble_from_ns)),
	           (unsigned)ino);
	program->view.ino = (unsigned)ino;
	program->view.fresh_ns = may_lag ? 1 : program->began_ns;
}

static bool picks_ring(void)
{
	return world.has_rings && !pick(2);
}

static void read_file(struct program *program)
{
	uint32_t offset = pick(2) ? 0 : pick(program->file.inode->size + 1),
		 length = pick(2) ? FILE_MAX : 1 + pick(PAGE);
	uint8_t bytes[FILE_MAX];
	bool by_ring = picks_ring();
	struct view view = program->view;
	int got;

	if (!CALL(program, by_ring ? "ring read" : "read", NO_PATH, got,
	          by_ring ? ring_read(&program->thread, &program->file, offset, length, bytes)
	                  : sys_read(&program->thread, &program->file, offset, length, pick(3),
	                             bytes)))
		return;
	view.fresh_ns = by_ring ? program->began_ns : view.fresh_ns;
	check_bytes(view, program->began_ns, offset, bytes, (uint32_t)got);
	if ((uint32_t)got < length)
		check_size(view, program->began_ns, offset + (uint32_t)got, true);
}

static int seek_end(struct program *program)
{
	int size = 0;

	if (CALL(program, "seek", NO_PATH, size, sys_seek_end(&program->thread, &program->file)))
		check_size(program->view, program->began_ns, (uint64_t)size, false);
	return size;
}

/* Returns where it ended. */
static uint32_t write_at(struct program *program, uint32_t offset)
{
	uint32_t length = 1 + pick(MIN(PAGE / 2, PAGE - offset % PAGE));
	struct write *write = &world.writes[world.write_count + 1];
	bool by_ring = picks_ring();
	int error;

	if (world.write_count == WRITES_MAX)
		return offset;
	*write = (struct write){program->view.mount, program->view.ino,
	                        program->file.appends ? FILE_MAX : offset, length,
	                        .appends = program->file.appends};
	world.write_count++;
	if (!CALL(program, by_ring ? "ring write" : "write", NO_PATH, error,
	          (by_ring ? ring_write : sys_write)(&program->thread, &program->file, offset,
	                                             length, (uint8_t)(write - world.writes))))
		return offset;
	write->returned_ns = now_ns();
	return offset + length;
}

static void write_file(struct program *program)
{
	int size = seek_end(program);

	if (size < 0)
		return;

	uint32_t offset = pick(2) ? (uint32_t)size : pick((uint32_t)size + 1);

	for (unsigned count = 1 + pick(3); count; count--)
		offset = write_at(program, offset);
}

static void use_file(struct program *program)
{
	unsigned choice = pick(10);
	int error;

	if (choice < 5 && (program->file.file->access & OPEN_READ))
		read_file(program);
	else if ((choice >= 5 && choice < 7) || !program->writes)
		seek_end(program);
	else if (choice < 9 || !style.truncates)
		write_file(program);
	else
		(void)CALL(program, "ftruncate", NO_PATH, error,
		           kernel_truncate(&program->thread, program->file.inode,
		                           program->file.file, pick(2 * PAGE)));
}

static void use_file_under_lock(struct program *program)
{
	int error;

	if (!CALL(program, "lock", NO_PATH, error,
	          sys_flock(&program->thread, &program->file, LOCK_TYPE_WRITE)))
		return;
	program->view.fresh_ns =
		MAX(program->view.fresh_ns, world.trouble_from_ns
	                                            ? program->began_ns
	                                            : world.granted_ns[program->thread.owner]);
	for (unsigned count = 1 + pick(3); count; count--)
		use_file(program);
	if (!CALL(program, "unlock", NO_PATH, error,
	          sys_flock(&program->thread, &program->file, LOCK_TYPE_NONE)))
		sys_close(&program->thread, &program->file);
}

/* A rename moves what the kernel had cached under the old name, until that is expired. */
static void check_unchecked_file(struct program *program, struct path path, uint64_t began_ns,
                                 unsigned ino)
{
	const struct overlap *renames = &program->thread.kernel->renames;

	if (!renames->running && renames->ended_ns + MS(100) < program->began_ns)
		check_file(path, began_ns, false, ino);
}

static void stat_file(struct program *program)
{
	struct path path = pick_path();
	struct attributes attributes;
	int ino;

	if (!CALL(program, "stat", path, ino, sys_stat(&program->thread, path, &attributes)))
		return;
	check_unchecked_file(program, path, program->began_ns, (unsigned)ino);
	check_version((unsigned)ino, program->began_ns, attributes.blocks);
	check_size((struct view){program->view.mount, .ino = (unsigned)ino}, program->began_ns,
	           attributes.size, false);
}

static void list_directory(struct program *program)
{
	struct path path = pick_path();
	int result;

	if (!pick(3))
		sys_close(&program->thread, &program->directory);
	if (!program->directory.inode &&
	    !CALL(program, "opendir", path, result,
	          sys_opendir(&program->thread, path.directory, &program->directory)))
		return;
	if (CALL(program, "list", NO_PATH, result, sys_list(&program->thread, &program->directory)))
		check_listing(program->directory.inode->ino, program->began_ns, (unsigned)result);
}

static void change_name(struct program *program)
{
	struct path path = pick_path();
	enum name to = pick(4) ? NAME_A + NAME_B - path.name : NAME_COUNT;
	int ino;

	if (style.swaps && pick(2)) {
		path = (struct path){IN_ROOT, pick(2) ? NAME_D : NAME_L};
		to = path.name + 1;
	}
	overlap_begin(&program->thread.kernel->renames);
	if (CALL(program, "rename", path, ino, sys_rename(&program->thread, path, to)))
		check_directory(path, walk_began_ns(program), world.features, (unsigned)ino);
	overlap_end(&program->thread.kernel->renames);
}

static void truncate_by_name(struct program *program)
{
	struct path path = pick_path();
	int ino;

	if (!CALL(program, "truncate", path, ino,
	          sys_truncate(&program->thread, path, pick(2 * PAGE))))
		return;
	/* A server of the first release cannot check a truncation's name. */
	if (world.features)
		check_file(path, walk_began_ns(program), true, (unsigned)ino);
	else
		check_unchecked_file(program, path, walk_began_ns(program), (unsigned)ino);
}

static void act(struct program *program)
{
	unsigned choice = pick(20);

	if (choice < 3)
		stat_file(program);
	else if (choice < 5 && style.renames)
		change_name(program);
	else if (choice == 5 && style.truncates)
		truncate_by_name(program);
	else if (choice < 8 && style.lists)
		list_directory(program);
	else if (choice == 8 && pick(2))
		sys_close(&program->thread, &program->file);
	else if (choice < 12 || !program->file.inode)
		open_file(program);
	else if (choice < 15 && style.locks)
		use_file_under_lock(program);
	else
		use_file(program);
}

static void follow(struct program *program)
{
	if (!program->file.inode)
		open_file(program);
	else if (!pick(6))
		stat_file(program);
	else if (program->writes && (!(program->file.file->access & OPEN_READ) || !pick(4)))
		write_at(program, (uint32_t)MAX(seek_end(program), 0));
	else
		read_file(program);
}

/* Everyone idles until the same moments, so that they meet again afterwards. */
static void rest(unsigned step)
{
	if (step % 6 == 5 && style.idle_ns)
		fiber_sleep(ROUND_UP(now_ns() + 1, style.idle_ns) - now_ns());
	fiber_sleep(pick(pick(12) || world.is_followed ? style.pause_ns : MS(300)));
}

static void run_program(void *context)
{
	struct program *program = context;
	struct kernel *kernel = program->thread.kernel;

	for (unsigned step = 0; step < style.steps; step++) {
		rest(step);
		if (!pick(30))
			kernel_evict(kernel);
		kernel->calls++;
		(world.is_followed ? follow : act)(program);
		kernel->calls--;
	}
	kernel->calls++;
	sys_close(&program->thread, &program->file);
	sys_close(&program->thread, &program->directory);
	kernel->calls--;
	world.programs--;
}

static void change_locally(void)
{
	struct path path = pick_path();
	unsigned directory = disk_directory_at(path.directory),
		 ino = disk_current(directory)->children[path.name];
	enum name other = NAME_A + NAME_B - path.name;
	unsigned displaced = disk_current(directory)->children[other], choice = pick(8);
	bool renames = choice == 0 && style.renames;

	if (!ino || world.write_count == WRITES_MAX)
		return;
	if (renames) {
		disk_rename(directory, path.name, other, false);
	} else if (choice == 1 && style.truncates) {
		disk_truncate(ino, pick(2 * PAGE));
	} else {
		world.writes[++world.write_count] = (struct write){.mount = MOUNTS_MAX};
		disk_write(ino,
		           pick(2) ? disk_current(ino)->size : pick(disk_current(ino)->size + 1),
		           (uint8_t)world.write_count, 1 + pick(8));
	}
	fiber_sleep(pick(MS(4)));
	file_server_report(renames ? NOTICE_NAME : NOTICE_CONTENTS, directory, path.name, ino);
	if (renames)
		file_server_report(NOTICE_NAME, directory, other, displaced);
}

static void run_local_program(void *context)
{
	for (unsigned step = 0; step < style.steps; step++) {
		rest(step);
		if (!pick(3))
			change_locally();
	}
	world.programs--;
}

static void stop_mount(uint64_t duration_ns)
{
	struct kernel *kernel = world.kernels[pick(world.kernel_count)];

	kernel->stopped_until_ns = now_ns() + duration_ns;
	sim_freeze(world.sim, kernel->lanes, kernel->client->lane_count, duration_ns);
	fiber_sleep(duration_ns);
}

static void cut_rails(uint64_t duration_ns)
{
	unsigned count = 1 + pick(2);

	for (unsigned rail = 0; rail < count; rail++)
		world.sim->fabric.rails[rail].cut = true;
	fiber_sleep(duration_ns);
	for (unsigned rail = 0; rail < count; rail++)
		fabric_mend(&world.sim->fabric, rail);
}

static void cause_trouble(void)
{
	/* The longer outlasts the session. */
	uint64_t duration_ns = pick(3) ? pick(MS(50)) : MS(100000);
	unsigned choice = pick(4);

	if (!world.trouble_from_ns ||
	    world.trouble_until_ns < now_ns() - MIN(now_ns(), RECOVERY_NS))
		world.trouble_from_ns = now_ns();
	world.trouble_until_ns = UINT64_MAX;
	trace("trouble %u begins", choice);
	if (choice == 0) {
		fabric_reset(&world.sim->fabric, pick(2));
	} else if (choice == 1) {
		cut_rails(duration_ns);
	} else if (choice == 2) {
		stop_mount(duration_ns);
	} else {
		sim_crash_server(world.sim->server, false);
		fiber_sleep(pick(MS(20)));
		sim_start_server(world.sim);
	}
	trace("trouble ends");
	world.trouble_until_ns = now_ns() + RECOVERY_NS;
}

static void run_faults(void *context)
{
	for (unsigned step = 0; step < style.steps; step++) {
		rest(step);
		if (!pick(12))
			cause_trouble();
		else if (!pick(12))
			file_server_overflow();
	}
	world.programs--;
}

static void start(void (*run)(void *), void *context)
{
	world.programs++;
	fiber_start(run, context);
}

void programs_start(void)
{
	static const uint64_t idles_ns[] = {0, 0,        0,         0,         0,
	                                    0, MS(1000), MS(60000), MS(60000), MS(170000)};
	unsigned count = 0;

	style.steps = 8 + pick(16);
	style.directories = pick(2) ? 1 : 2;
	style.names = 1 + pick(2);
	style.renames = pick(2);
	style.swaps = style.renames && pick(2);
	style.truncates = !world.is_log;
	style.locks = pick(2);
	style.lists = !pick(3);
	style.pause_ns = pick(2) ? US(300) : MS(5);
	style.idle_ns = pick(200) ? idles_ns[pick(ARRAY_SIZE(idles_ns))] : MS(3600000);
	if (world.is_followed)
		style = (struct style){
			.steps = 30, .directories = 1, .names = 1, .pause_ns = US(100)};
	for (unsigned mount = 0; mount < world.kernel_count; mount++) {
		bool is_anonymous = !pick(6);

		for (unsigned threads = world.is_followed ? 5 : 1 + pick(3); threads;
		     threads--, count++) {
			programs[count] = (struct program){
				{world.kernels[mount], is_anonymous ? 0 : count + 1, count + 1},
				.view.mount = mount};
			start(run_program, &programs[count]);
		}
	}
	if (pick(2))
		start(run_local_program, NULL);
	if (!pick(3))
		start(run_faults, NULL);
}
