#include "cli/view/top.h"

#include <langinfo.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "cli/view/rates.h"
#include "util/text/units.h"

#define GRAPH_LEVELS 8
#define GRAPH_WIDTH_MIN 8
#define PATH_FIGURES_WIDTH 37 /* the columns between a path's URL and its graph */
#define HEADING_LINES 2       /* a gap and a table's headings */

static double throughput(const json_t *path)
{
	return rate_of(path, "read_bytes_per_s") + rate_of(path, "written_bytes_per_s");
}

/* Of the path with this URL, or with NULL of the busiest. */
static double throughput_in(const json_t *rates, const char *url)
{
	const json_t *path;
	double most = 0;
	size_t i;

	json_array_foreach(json_object_get(rates, "paths"), i, path)
		if (!url || !strcmp(json_get_text(path, "url"), url))
			most = MAX(most, throughput(path));
	return most;
}

/* All paths are drawn to one scale, so traffic that leaves one is seen to arrive on another. */
static void add_graph(struct table *table, const json_t *history, const char *url, size_t width)
{
	static const char *const blocks[] = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
	static const char *const ascii[] = {" ", ".", ":", "-", "=", "+", "*", "%", "#"};
	const char *const *levels = strcmp(nl_langinfo(CODESET), "UTF-8") ? ascii : blocks;
	char graph[TOP_HISTORY_MAX * sizeof("█")], *end = graph;
	size_t count = json_array_size(history);
	double peak = 1;

	for (size_t age = 1; age <= MIN(width, count); age++)
		peak = MAX(peak, throughput_in(json_array_get(history, count - age), NULL));
	for (size_t age = width; age; age--) {
		const json_t *rates = age <= count ? json_array_get(history, count - age) : NULL;

		end = stpcpy(end,
		             levels[(int)ceil(throughput_in(rates, url) / peak * GRAPH_LEVELS)]);
	}
	table_add(table, STYLE_GOOD, "%s", graph);
}

static void draw_paths(struct page *page, const json_t *history, const json_t *paths)
{
	/* The headings are as wide as any value, so that the graphs stay in place. */
	struct table table =
		table_of("llrrl", "PATH", "STATE       ", "  READ/s", "WRITTEN/s", "HISTORY");
	size_t used = 0, i;
	const json_t *path;

	json_array_foreach(paths, i, path)
		used = MAX(used, strlen(json_get_text(path, "url")) + PATH_FIGURES_WIDTH);

	size_t width = page->width > used + GRAPH_WIDTH_MIN ? page->width - used : GRAPH_WIDTH_MIN;

	json_array_foreach(paths, i, path) {
		table_add_text(&table, json_get_text(path, "url"));
		table_add_state(&table, path);
		table_add_size(&table, rate_of(path, "read_bytes_per_s"));
		table_add_size(&table, rate_of(path, "written_bytes_per_s"));
		add_graph(&table, history, json_get_text(path, "url"), MIN(width, TOP_HISTORY_MAX));
	}
	page_gap(page);
	table_print(&table, page);
}

static void add_op(struct table *table, const json_t *op)
{
	table_add_text(table, json_get_text(op, "op"));
	table_add_count(table, rate_of(op, "requests_per_s"));
	table_add_time(table, rate_of(op, "median_us"));
	table_add_time(table, rate_of(op, "p99_us"));
	table_add_count(table, rate_of(op, "errors_per_s"));
}

static void add_process(struct table *table, const json_t *process)
{
	if (rate_of(process, "pid") < 0)
		table_add_text(table, json_get_text(process, "process"));
	else
		table_add(table, STYLE_PLAIN, "%s %.0f", json_get_text(process, "process"),
		          rate_of(process, "pid"));
}

static void add_load(struct table *table, const json_t *group)
{
	table_add_count(table, rate_of(group, "requests_per_s"));
	table_add_size(table, rate_of(group, "bytes_per_s"));
}

static void add_blanks(struct table *table, unsigned count)
{
	while (count--)
		table_add(table, STYLE_PLAIN, "%s", "");
}

/* Processes on the left, and as many users on the right. */
static void draw_callers(struct page *page, const json_t *rates, size_t rows)
{
	struct table table = table_of("lrrllrr", "PROCESS", "OPS/s", "BYTES/s", "  ", "USER",
	                              "OPS/s", "BYTES/s");
	const json_t *processes = json_object_get(rates, "processes");

	for (size_t i = 0; i < MIN(rows, json_array_size(processes)); i++) {
		const json_t *user = json_array_get(json_object_get(rates, "users"), i);

		add_process(&table, json_array_get(processes, i));
		add_load(&table, json_array_get(processes, i));
		add_blanks(&table, user ? 1 : 4);
		if (user) {
			table_add_text(&table, json_get_text(user, "user"));
			add_load(&table, user);
		}
	}
	table_print(&table, page);
}

static void draw_ops(struct page *page, const json_t *rates, size_t rows)
{
	struct table table = table_of("lrrrr", "OPERATION", "OPS/s", "MEDIAN", "99%", "ERRORS/s");
	const json_t *ops = json_object_get(rates, "ops");

	for (size_t i = 0; i < MIN(rows, json_array_size(ops)); i++)
		add_op(&table, json_array_get(ops, i));
	table_print(&table, page);
}

static void draw_running(struct page *page, const json_t *rates, size_t rows)
{
	struct table table = table_of("lrlll", "SLOWEST RUNNING", "FOR", "PROCESS", "USER", "FILE");
	const json_t *running = json_object_get(rates, "running");

	for (size_t i = 0; i < MIN(rows, json_array_size(running)); i++) {
		const json_t *call = json_array_get(running, i);

		table_add_text(&table, json_get_text(call, "op"));
		table_add_time(&table, rate_of(call, "age_us"));
		add_process(&table, call);
		table_add_text(&table, json_get_text(call, "user"));
		table_add_text(&table, json_get_text(call, "name"));
	}
	table_print(&table, page);
}

static void put_summary(FILE *out, const json_t *rates)
{
	char ops[UNITS_TEXT_MAX], median[UNITS_TEXT_MAX], p99[UNITS_TEXT_MAX];
	char credits[UNITS_TEXT_MAX], slots[UNITS_TEXT_MAX];

	fprintf(out, "%s ops/s, median %s, 99%% %s; waits/s: credit %s, slot %s",
	        format_count(rate_of(rates, "requests_per_s"), ops),
	        format_time(rate_of(rates, "median_us"), median),
	        format_time(rate_of(rates, "p99_us"), p99),
	        format_count(rate_of(rates, "credit_waits_per_s"), credits),
	        format_count(rate_of(rates, "slot_waits_per_s"), slots));
}

static void put_paths(FILE *out, const json_t *rates)
{
	char read[UNITS_TEXT_MAX], written[UNITS_TEXT_MAX];
	const json_t *path;
	size_t i;

	json_array_foreach(json_object_get(rates, "paths"), i, path)
		fprintf(out, "; %s %s, read %s/s, written %s/s", json_get_text(path, "url"),
		        json_get_text(path, "state"),
		        format_size(rate_of(path, "read_bytes_per_s"), read),
		        format_size(rate_of(path, "written_bytes_per_s"), written));
}

static bool has_rings(const json_t *rates)
{
	return rate_of(rates, "rings") > 0 || rate_of(rates, "ring_calls_per_s") > 0;
}

static void put_rings(FILE *out, const json_t *rates)
{
	char calls[UNITS_TEXT_MAX], read[UNITS_TEXT_MAX], written[UNITS_TEXT_MAX];

	fprintf(out, "rings: %.0f open, %s calls/s, read %s/s, written %s/s",
	        rate_of(rates, "rings"), format_count(rate_of(rates, "ring_calls_per_s"), calls),
	        format_size(rate_of(rates, "ring_read_bytes_per_s"), read),
	        format_size(rate_of(rates, "ring_written_bytes_per_s"), written));
}

static void put_everything(FILE *out, const json_t *rates)
{
	put_summary(out, rates);
	put_paths(out, rates);
	if (has_rings(rates)) {
		fputs("; ", out);
		put_rings(out, rates);
	}
}

static void print_summary(struct page *page, const char *prefix, const json_t *rates,
                          void (*put)(FILE *, const json_t *))
{
	char *text;
	size_t size;
	FILE *out = open_memstream(&text, &size);

	REQUIRE(out);
	if (json_object_get(rates, "error"))
		fputs(json_get_text(rates, "error"), out);
	else
		put(out, rates);
	fclose(out);
	page_line(page, json_object_get(rates, "error") ? STYLE_BAD : STYLE_PLAIN, "%s%s", prefix,
	          text);
	free(text);
}

void share_page(struct page *page, const json_t *rates, top_panel *const *panels)
{
	unsigned left = 0;

	while (panels[left])
		left++;
	for (; left; left--, panels++) {
		unsigned share = (page->height - page->lines + left - 1) / left,
			 end = page->lines + share;

		if (share <= HEADING_LINES)
			continue;
		page_gap(page);
		(*panels)(page, rates, share - HEADING_LINES);
		while (page->lines < end)
			page_gap(page);
	}
}

void top_draw(struct page *page, const json_t *history, const char *hint)
{
	const json_t *rates = json_array_get(history, json_array_size(history) - 1);

	page_line(page, STYLE_BOLD, "%s on %s  %s  %s", json_get_text(rates, "source"),
	          json_get_text(rates, "directory"), json_get_text(rates, "policy"), hint);
	print_summary(page, "", rates, put_summary);
	if (json_object_get(rates, "error"))
		return;
	if (has_rings(rates))
		print_summary(page, "", rates, put_rings);
	if (*json_get_text(rates, "rdma_problem"))
		page_line(page, STYLE_WARNING, "RDMA is not in use: %s",
		          json_get_text(rates, "rdma_problem"));
	draw_paths(page, history, json_object_get(rates, "paths"));

	share_page(page, rates, (top_panel *const[]){draw_ops, draw_callers, draw_running, NULL});
}

void top_print_line(struct page *page, const json_t *rates)
{
	char clock[16], prefix[4 * KIB];
	time_t now = time(NULL);

	strftime(clock, sizeof(clock), "%T", localtime(&now));
	snprintf(prefix, sizeof(prefix), "%s %s: ", clock, json_get_text(rates, "directory"));
	print_summary(page, prefix, rates, put_everything);
}
