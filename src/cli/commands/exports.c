/* plaitfs exports: what a key may mount. */
#include "cli/commands/command.h"
#include "cli/options.h"
#include "cli/view/page.h"
#include "util/key/keyfile.h"

#define ANSWER_NS (20 * NS_PER_S)

static void add_exports(json_t *exports, struct span data)
{
	for (struct reader reader = reader_of(data.at, data.length); reader.left;) {
		char name[1 + FILE_NAME_MAX + 1] = "/";
		uint8_t rights = read_u8(&reader);

		read_text(&reader, name + 1, sizeof(name) - 1);
		if (reader.failed)
			return;
		json_array_append_new(exports, json_pack("{so sb sb}", "name", json_text(name),
		                                         "read_only", rights & RIGHTS_READ_ONLY,
		                                         "all_squash", rights & RIGHTS_ALL_SQUASH));
	}
}

static int list_exports(struct client *client, json_t *exports, struct failure *failure)
{
	struct file_request request = {.op = OP_EXPORTS};
	char buffer[EXCHANGE_SLACK];
	struct file_reply reply;

	for (;; request.offset = reply.offset) {
		int error = client_exchange_within(client, &request, &reply, buffer, ANSWER_NS);

		if (error || (error = -(int)reply.status))
			return fail(failure, error, "the server gave no list: %s",
			            error_text(error));
		add_exports(exports, reply.data);
		if (reply.offset <= request.offset)
			return 0;
	}
}

static int ask(struct options *options, json_t *exports, struct failure *failure)
{
	struct client_config *config = &options->mount.client;
	struct client *client;
	int error = keyfile_read(options->key_file, &config->key, failure);

	if (error || (error = options_finish(options, failure)))
		return error;

	char *target = xasprintf("%c%s", TARGET_BY_KEY, key_fingerprint(&config->key).text);

	config->target = target;
	config->lane_count = 1;
	config->discover = false;
	config->cache = CACHE_STATIC;
	log_set_level(LOG_LEVEL_ERROR);
	error = client_new(config, &client, failure);
	/* A server of release 0.1.0 refuses this target by name, before it gives its revision. */
	if (error == -EACCES && strstr(failure->text, target))
		failure_set(failure, "the server is of release 0.1.0: upgrade the server first");
	if (!error) {
		error = list_exports(client, exports, failure);
		client_free(client);
	}
	free(target);
	return error;
}

static void print_exports(const json_t *exports, const char *host)
{
	struct table table = table_of("ll", "EXPORT", "ACCESS");
	struct page page = page_of_stdout();
	const json_t *export;
	size_t i;

	json_array_foreach(exports, i, export) {
		table_add(&table, STYLE_PLAIN, "%s:%s", host, json_get_text(export, "name"));
		table_add(&table, STYLE_PLAIN, "%s%s",
		          json_is_true(json_object_get(export, "read_only")) ? "read-only"
		                                                             : "read-write",
		          json_is_true(json_object_get(export, "all_squash")) ? ", all as one user"
		                                                              : "");
	}
	table_print(&table, &page);
}

static int run(const struct invocation *invocation)
{
	const char *host = invocation->operands[0];
	char *source = xasprintf("%s%s", host,
	                         strstr(host, ":/")              ? ""
	                         : host[strlen(host) - 1] == ':' ? "/"
	                                                         : ":/");
	json_t *exports = json_array();
	int status = EXIT_SUCCESS;
	struct options options;
	struct failure failure;

	options_init(&options);
	if (options_set_source(&options, source, &failure))
		status = usage_error(invocation->name, "%s", failure.text);
	else if (options_read_config(&options, invocation->config, &failure))
		status = command_failed(&failure);
	if (!status && options_apply_list(&options, invocation->options, false, &failure))
		status = usage_error(invocation->name, "%s", failure.text);
	if (!status && ask(&options, exports, &failure))
		status = command_failed(&failure);
	if (!status && (invocation->flags & FLAG_JSON))
		print_json(json_incref(exports));
	else if (!status)
		print_exports(exports, options.host);
	options_fini(&options);
	json_decref(exports);
	free(source);
	return status;
}

const struct command exports_command = {
	.name = "exports",
	.operands = "HOST",
	.summary = "List what a server lets this machine mount with its key",
	.details = "It takes the key and the paths from client.conf and -o, as a mount would.\n",
	.example = "plaitfs exports store -o key_file=/etc/plaitfs/guests.key",
	.flags = FLAG_OPTIONS | FLAG_CONFIG | FLAG_JSON,
	.least_operands = 1,
	.most_operands = 1,
	.run = run,
};
