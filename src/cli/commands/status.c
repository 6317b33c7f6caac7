#include "cli/commands/command.h"
#include "cli/control/mounts.h"
#include "cli/view/page.h"
#include "cli/view/rates.h"
#include "util/text/units.h"

#define SLOW_CALL_US 1000000

static void print_paths(struct page *page, const json_t *paths)
{
	struct table table = table_of("lllrrrrrl", "PATH", "DEVICE", "STATE", "RTT", "INFLIGHT",
	                              "READ", "WRITTEN", "FAILOVERS", cipher_heading(paths));
	const json_t *path;
	size_t i;

	json_array_foreach(paths, i, path) {
		table_add_text(&table, json_get_text(path, "url"));
		table_add_text(&table, json_get_text(path, "device"));
		table_add_state(&table, path);
		table_add_time(&table, (double)json_get_count(path, "rtt_us"));
		table_add_count(&table, (double)json_get_count(path, "inflight"));
		table_add_size(&table, (double)json_get_count(path, "read_bytes"));
		table_add_size(&table, (double)json_get_count(path, "written_bytes"));
		table_add_count(&table, (double)json_get_count(path, "failovers"));
		table_add(&table, STYLE_PLAIN, "%s", json_get_text(path, "cipher"));
	}
	table_print(&table, page);
	json_array_foreach(paths, i, path) {
		const char *url = json_get_text(path, "url");
		uintmax_t damaged = json_get_count(path, "integrity_errors");

		if (*json_get_text(path, "reason"))
			page_line(page, STYLE_WARNING, "%s: %s", url,
			          json_get_text(path, "reason"));
		if (damaged)
			page_line(page, STYLE_WARNING,
			          "%s: data was changed on its way %ju time%s, and sent again", url,
			          damaged, damaged == 1 ? "" : "s");
	}
}

static void print_rings(struct page *page, const json_t *status)
{
	char calls[UNITS_TEXT_MAX], read[UNITS_TEXT_MAX], written[UNITS_TEXT_MAX];

	if (json_get_count(status, "rings") || json_get_count(status, "ring_calls"))
		page_line(
			page, STYLE_PLAIN, "rings: %ju open, %s calls, read %s, written %s",
			(uintmax_t)json_get_count(status, "rings"),
			format_count((double)json_get_count(status, "ring_calls"), calls),
			format_size((double)json_get_count(status, "ring_read_bytes"), read),
			format_size((double)json_get_count(status, "ring_written_bytes"), written));
}

static void print_slow_calls(struct page *page, const json_t *running)
{
	char age[UNITS_TEXT_MAX];
	const json_t *call;
	size_t i;

	json_array_foreach(running, i, call) {
		if (json_get_count(call, "age_us") < SLOW_CALL_US)
			continue;

		json_t *who = identify_thread(call);
		const char *name = json_get_text(call, "name");

		page_line(page, STYLE_WARNING, "%s %ju of %s has waited %s for %s%s%s",
		          json_get_text(who, "process"), (uintmax_t)json_get_count(who, "pid"),
		          json_get_text(who, "user"),
		          format_time((double)json_get_count(call, "age_us"), age),
		          json_get_text(call, "op"), *name ? " of " : "", name);
		json_decref(who);
	}
}

static void print_status(struct page *page, const json_t *status)
{
	uint64_t pending = json_get_count(status, "pending_write_bytes");
	char size[UNITS_TEXT_MAX];

	if (page->lines)
		page_gap(page);
	page_line(page, STYLE_BOLD, "%s on %s", json_get_text(status, "source"),
	          json_get_text(status, "directory"));
	if (json_object_get(status, "error")) {
		page_line(page, STYLE_BAD, "%s", json_get_text(status, "error"));
		return;
	}
	page_line(page, STYLE_PLAIN,
	          "version %s, policy %s, lanes %ju, queue depth %ju, cache %s, key %s%s",
	          json_get_text(status, "version"), json_get_text(status, "policy"),
	          (uintmax_t)json_get_count(status, "lanes"),
	          (uintmax_t)json_get_count(status, "queue_depth"), json_get_text(status, "cache"),
	          json_get_text(status, "key_fingerprint"),
	          json_is_true(json_object_get(status, "read_only")) ? ", read-only" : "");
	print_paths(page, json_object_get(status, "paths"));
	print_rings(page, status);
	if (*json_get_text(status, "problem"))
		page_line(page, STYLE_BAD, "Unusable: %s.", json_get_text(status, "problem"));
	else if (!status_is_connected(status))
		page_line(page, STYLE_BAD, "No path is up. %s of writes are waiting.",
		          format_size((double)pending, size));
	else if (*json_get_text(status, "rdma_problem"))
		page_line(page, STYLE_WARNING, "RDMA is not in use: %s",
		          json_get_text(status, "rdma_problem"));
	print_slow_calls(page, json_object_get(status, "running"));
	if (*json_get_text(status, "cache_fallback"))
		page_line(page, STYLE_WARNING, "Caching has fallen back to 1 s: %s",
		          json_get_text(status, "cache_fallback"));
}

static int run(const struct invocation *invocation)
{
	const char *directory = invocation->operands[0];
	bool json = invocation->flags & FLAG_JSON;
	struct page page = page_of_stdout();
	json_t *all = json_array();
	int result = EXIT_SUCCESS;
	struct failure failure;
	struct mounts mounts;

	if (mounts_select(&mounts, directory, true, &failure))
		result = command_failed(&failure);
	else if (!mounts.count && !json)
		page_line(&page, STYLE_PLAIN, "Nothing is mounted with plaitfs.");
	for (size_t i = 0; i < mounts.count; i++) {
		json_t *status = mounted_status(&mounts.all[i]);
		bool failed = json_object_get(status, "error");

		if (failed && (directory || mounted_is_ours(&mounts.all[i])))
			result = EXIT_FAILURE;
		if (failed && directory)
			log_error("%s", json_get_text(status, "error"));
		else if (!json)
			print_status(&page, status);
		json_array_append_new(all, status);
	}
	if (json && !(directory && result))
		print_json(json_incref(directory ? json_array_get(all, 0) : all));
	json_decref(all);
	mounts_fini(&mounts);
	return result;
}

const struct command status_command = {
	.name = "status",
	.operands = "[DIR]",
	.summary = "Show a mount's paths, or every mount's",
	.details = "It answers during an outage too. With --json it prints an object for DIR,\n"
		   "and otherwise an array of them.\n",
	.example = "plaitfs status /mnt/data",
	.flags = FLAG_JSON,
	.most_operands = 1,
	.run = run,
};
