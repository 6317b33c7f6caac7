#include "cli/commands/command.h"
#include "cli/control/servers.h"
#include "cli/view/page.h"
#include "util/text/units.h"

#define SILENT_WORTH_NOTING_MS 2000

static void print_paths(struct page *page, const json_t *paths)
{
	struct table table = table_of("llllrl", "TRANSPORT", "FROM", "TO", "DEVICE", "CONNECTIONS",
	                              cipher_heading(paths));
	const json_t *path;
	size_t i;

	json_array_foreach(paths, i, path) {
		table_add_text(&table, json_get_text(path, "transport"));
		table_add_text(&table, json_get_text(path, "remote"));
		table_add_text(&table, json_get_text(path, "local"));
		table_add_text(&table, json_get_text(path, "device"));
		table_add_count(&table, (double)json_get_count(path, "connections"));
		table_add(&table, STYLE_PLAIN, "%s", json_get_text(path, "cipher"));
	}
	table_print(&table, page);
}

static void print_locks(struct page *page, const json_t *locks)
{
	struct table table = table_of("llrrl", "LOCK", "MODE", "START", "LENGTH", "FILE");
	const json_t *lock;
	size_t i;

	json_array_foreach(locks, i, lock) {
		uintmax_t length = json_get_count(lock, "length");

		table_add_text(&table, json_get_text(lock, "kind"));
		table_add_text(&table, json_get_text(lock, "mode"));
		table_add(&table, STYLE_PLAIN, "%ju", (uintmax_t)json_get_count(lock, "start"));
		if (length)
			table_add(&table, STYLE_PLAIN, "%ju", length);
		else
			table_add_text(&table, "rest");
		table_add_text(&table, json_get_text(lock, "file"));
	}
	table_print(&table, page);
}

static void print_client(struct page *page, const json_t *client)
{
	char age[UNITS_TEXT_MAX], read[UNITS_TEXT_MAX], written[UNITS_TEXT_MAX];
	const json_t *paths = json_object_get(client, "paths");
	const json_t *locks = json_object_get(client, "held_locks");
	const char *export = json_get_text(client, "export");
	const char *access = json_get_text(client, "access");
	uint64_t silent_ms = json_get_count(client, "silent_ms");

	if (page->lines)
		page_gap(page);
	page_line(page, STYLE_BOLD, "%.8s  %s has had %s%s for %s%s%s%s",
	          json_get_text(client, "id"), json_get_text(client, "label"),
	          *export == '/' ? "" : "/", export,
	          format_time((double)json_get_count(client, "age_ms") * 1000, age),
	          *access ? ", as " : "", access,
	          json_is_true(json_object_get(client, "read_only")) ? ", read-only" : "");
	page_line(page, STYLE_PLAIN,
	          "read %s, written %s, requests %ju, open files %ju, locks %ju, key %s",
	          format_size((double)json_get_count(client, "read_bytes"), read),
	          format_size((double)json_get_count(client, "written_bytes"), written),
	          (uintmax_t)json_get_count(client, "requests"),
	          (uintmax_t)json_get_count(client, "open_files"),
	          (uintmax_t)json_get_count(client, "locks"),
	          json_get_text(client, "key_fingerprint"));
	if (json_array_size(paths))
		print_paths(page, paths);
	if (json_array_size(locks))
		print_locks(page, locks);
	if (!json_array_size(paths) || silent_ms >= SILENT_WORTH_NOTING_MS)
		page_line(page, STYLE_WARNING, "%s for %s.",
		          json_array_size(paths) ? "Silent" : "Not connected, and silent",
		          format_time((double)silent_ms * 1000, age));
}

static int run(const struct invocation *invocation)
{
	struct page page = page_of_stdout();
	json_t *all = json_array(), *client;
	struct servers servers;
	size_t index;

	servers_ask(&servers, "clients");
	for (size_t i = 0; i < servers.count; i++) {
		json_array_foreach(json_object_get(servers.all[i].reply, "clients"), index,
		                   client) {
			json_set_count(client, "server_pid", (uint64_t)servers.all[i].pid);
			json_array_append(all, client);
		}
	}
	if (servers.count && invocation->flags & FLAG_JSON) {
		print_json(json_incref(all));
	} else if (servers.count) {
		json_array_foreach(all, index, client)
			print_client(&page, client);
		if (!json_array_size(all))
			page_line(&page, STYLE_PLAIN, "There are no clients.");
	}
	json_decref(all);
	servers_fini(&servers);
	return servers.error ? command_failed(&servers.failure) : EXIT_SUCCESS;
}

const struct command clients_command = {
	.name = "clients",
	.operands = "",
	.summary = "On a server, list the clients with their paths, traffic and locks",
	.example = "plaitfs clients",
	.flags = FLAG_JSON,
	.run = run,
};
