/* Any bytes as server.conf, as client.conf and as -o's list. No name is resolved, and no file read.
 */
#include <stdlib.h>
#include <string.h>

#include "cli/options.h"
#include "fuzz/fuzz.h"
#include "server/config/settings.h"

static void check_refusal(const struct failure *failure)
{
	REQUIRE(!strncmp(failure->text, "/f:", 3) && failure->text[3] >= '1' &&
	        failure->text[3] <= '9');
}

static void read_as_server(const struct config *config)
{
	struct settings *settings;
	struct failure failure;

	if (settings_parse(config, &settings, &failure)) {
		check_refusal(&failure);
		return;
	}
	for (unsigned i = 0; i < settings->export_count; i++) {
		const struct export_settings *export = &settings->exports[i];

		REQUIRE(export->directory[0] == '/' && !strchr(export->name, '/'));
		REQUIRE(export->rule_count >= 1 && export->rule_count <= NET_KEYS_MAX);
	}
	settings_free(settings);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = memcpy(xcalloc(1, size + 1), data, size);
	struct failure failure;
	struct options options;
	struct config config;

	options_init(&options);
	options_set_source(&options, "store:/", &failure);
	if (config_parse(&config, "/f", text, size, &failure)) {
		check_refusal(&failure);
	} else {
		read_as_server(&config);
		if (options_apply_config(&options, &config, &failure))
			check_refusal(&failure);
	}
	options_apply_list(&options, text, size % 2, &failure);
	REQUIRE(options.mount.client.path_count <= NET_PATHS_MAX);
	options_fini(&options);
	config_fini(&config);
	free(text);
	return 0;
}
