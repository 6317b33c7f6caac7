#include <fcntl.h>
#include <stdio.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "cli/bench/workloads.h"
#include "cli/commands/command.h"
#include "cli/view/page.h"
#include "cli/view/rates.h"
#include "util/text/units.h"

static volatile sig_atomic_t interrupted;

static void interrupt(int number)
{
	interrupted = number;
}

static void catch_signals(void)
{
	static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE, SIGXFSZ};
	struct sigaction old;

	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		if (!sigaction(numbers[i], NULL, &old) && old.sa_handler != SIG_IGN)
			sigaction(numbers[i], &(struct sigaction){.sa_handler = interrupt}, NULL);
}

static int take_settings(const struct invocation *invocation, struct bench *bench)
{
	uint64_t time_ms = 3000;

	if (invocation->size &&
	    (parse_size(invocation->size, &bench->size_max) || bench->size_max < MIB))
		return usage_error(invocation->name, "--size must be at least 1M, not '%.80s'",
		                   invocation->size);
	if (invocation->time &&
	    (parse_time(invocation->time, &time_ms) || !time_ms || time_ms > UINT32_MAX))
		return usage_error(invocation->name,
		                   "--time must be a time such as 3s, not '%.80s'",
		                   invocation->time);
	bench->time_ns = time_ms * NS_PER_MS;
	return GO_ON;
}

static int measure(struct bench *bench, const struct workload *workload, json_t *row)
{
	const char *way = bench->ring ? "ring" : "mount";

	log_info("%s, through the %s", workload->title, way);
	/* Each way writes a new file, and the removal of the last is not timed. */
	int64_t done = workload == workloads ? workloads_clean_up(bench) : 0;
	uint64_t began_ns = monotonic_ns();

	done = done ? done : workload->run(bench);
	/* Reading by path is not always to be had. */
	if ((done == -EOPNOTSUPP || done == -EXDEV) && bench->ring)
		return 0;
	if (done < 0 && !interrupted)
		log_error("%s, through the %s: %s", workload->title, way, error_text((int)done));
	json_object_set_new(
		row, way, json_real((double)done * NS_PER_S / (double)(monotonic_ns() - began_ns)));
	return done < 0 ? (int)done : interrupted ? -EINTR : 0;
}

static int measure_all(struct bench *bench, struct plaitfs_ring *ring, json_t *rows)
{
	int error = 0;

	for (const struct workload *workload = workloads; !error && workload->name; workload++) {
		json_t *row = json_pack("{ss ss ss sn sn}", "name", workload->name, "title",
		                        workload->title, "unit",
		                        workload->is_in_bytes ? "bytes/s" : "1/s", "mount", "ring");

		json_array_append_new(rows, row);
		bench->ring = NULL;
		error = measure(bench, workload, row);
		bench->ring = ring;
		if (!error && ring && workload->has_ring)
			error = measure(bench, workload, row);
	}
	return error;
}

static void add_rate(struct table *table, const json_t *row, const char *way)
{
	bool is_in_bytes = !strcmp(json_get_text(row, "unit"), "bytes/s");
	char text[UNITS_TEXT_MAX];

	if (json_is_null(json_object_get(row, way)))
		table_add_text(table, "");
	else
		table_add(table, STYLE_PLAIN, "%s/s",
		          (is_in_bytes ? format_size : format_count)(rate_of(row, way), text));
}

static void print_rows(const json_t *rows)
{
	struct table table = table_of("lrrr", "WORK", "MOUNT", "RING", "RING/MOUNT");
	struct page page = page_of_stdout();
	const json_t *row;
	size_t i;

	json_array_foreach(rows, i, row) {
		table_add_text(&table, json_get_text(row, "title"));
		add_rate(&table, row, "mount");
		add_rate(&table, row, "ring");
		if (rate_of(row, "ring") > 0)
			table_add(&table, STYLE_PLAIN, "%.2fx",
			          rate_of(row, "ring") / rate_of(row, "mount"));
		else
			table_add_text(&table, "");
	}
	table_print(&table, &page);
}

static int run_in(struct bench *bench, const char *scratch, json_t *rows)
{
	struct plaitfs_ring *ring = NULL;
	int error = plaitfs_ring_new(scratch, WORKLOAD_DEPTH_MAX, WORKLOAD_BUFFER_SIZE, &ring);
	char *own = error ? aligned_alloc(MIB, WORKLOAD_BUFFER_SIZE) : NULL;

	if (error)
		log_warning("measuring without a ring: %s",
		            error == -EOPNOTSUPP ? "this is not a plaitfs mount that offers them"
		                                 : error_text(error));
	bench->buffer = error ? own : plaitfs_ring_buffer(ring);
	REQUIRE(bench->buffer);
	/* Zeros would flatter a file system that compresses. */
	for (size_t at = 0; at < WORKLOAD_BUFFER_SIZE; at += 256)
		random_bytes(bench->buffer + at, 256);
	error = measure_all(bench, ring, rows);
	plaitfs_ring_free(ring);
	free(own);
	return error;
}

/* Other programs may need the rest. */
static bool has_room(const char *directory, uint64_t size)
{
	char wanted[UNITS_TEXT_MAX], room[UNITS_TEXT_MAX];
	struct statvfs space;

	if (statvfs(directory, &space) || space.f_bavail * space.f_frsize / 2 >= size)
		return true;
	log_error("%s has %s free, too little for a file of %s; give a smaller --size", directory,
	          format_size((double)(space.f_bavail * space.f_frsize), room),
	          format_size((double)size, wanted));
	return false;
}

static int run(const struct invocation *invocation)
{
	struct bench bench = {.size_max = 1024 * MIB, .interrupted = &interrupted};
	int status = take_settings(invocation, &bench);

	if (status != GO_ON)
		return status;
	if (!has_room(invocation->operands[0], bench.size_max))
		return EXIT_FAILURE;
	catch_signals();

	char *scratch = xasprintf("%s/plaitfs-bench.XXXXXX", invocation->operands[0]);

	if (!mkdtemp(scratch)) {
		log_error("cannot make a directory in %s: %s", invocation->operands[0],
		          error_text(errno));
		free(scratch);
		return EXIT_FAILURE;
	}
	bench.directory = open(scratch, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (bench.directory < 0)
		log_error("cannot open %s: %s", scratch, error_text(errno));

	json_t *rows = json_array();
	bool worked = bench.directory >= 0 && !run_in(&bench, scratch, rows);
	int error = bench.directory < 0 ? 0 : workloads_clean_up(&bench);

	if (error || rmdir(scratch)) {
		log_error("cannot remove %s: %s", scratch, error_text(error ? error : errno));
		status = EXIT_FAILURE;
	}
	if (worked && (invocation->flags & FLAG_JSON))
		print_json(json_pack("{so sO}", "directory", json_text(invocation->operands[0]),
		                     "rows", rows));
	else if (worked)
		print_rows(rows);
	json_decref(rows);
	free(scratch);
	if (interrupted && signal(interrupted, SIG_DFL) != SIG_ERR)
		raise(interrupted);
	return worked && status == GO_ON ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command bench_command = {
	.name = "bench",
	.operands = "DIR",
	.summary = "Measure a mount: throughput, small reads and small files",
	.details = "It works in a new directory under DIR, through the mount and through a ring,\n"
		   "and removes what it made. It takes about half a minute.\n",
	.example = "plaitfs bench /mnt/data",
	.flags = FLAG_JSON | FLAG_SIZE | FLAG_TIME,
	.least_operands = 1,
	.most_operands = 1,
	.run = run,
};
