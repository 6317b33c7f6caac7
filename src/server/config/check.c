/* What settings that are sound would do to this machine, and to the clients that it has now. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "server/config/internal.h"
#include "util/control.h"
#include "util/key/keyfile.h"
#include "util/log.h"
#include "util/text/usage.h"

void warn_of_default_key(const struct export_settings *export)
{
	char *usual = keyfile_default_path();
	struct failure ignored;
	struct key key;
	bool is_lost = export->has_only_access_keys && !keyfile_read(usual, &key, &ignored) &&
	               !export_admits(export, key_fingerprint(&key).text, NULL);

	if (is_lost)
		log_warning("the default key does not open /%s, since that has an [access] "
		            "section; if it should, add 'key_file = %s' to [export %s]",
		            export->name, usual, *export->name ? export->name : "/");
	explicit_bzero(&key, sizeof(key));
	free(usual);
}

static void warn_of_client(const struct export_settings *export, const char *label,
                           const char *address, const char *target, const char *fingerprint)
{
	log_warning("this config shuts out %s at %s, which has %s mounted with the key %s: %s",
	            label, address, target, fingerprint,
	            !export ? "there is no such export"
	            : export_admits(export, fingerprint, NULL)
	                    ? "its address or the export's directory is the cause"
	                    : "the export does not have that key");
}

void settings_warn_of_shutting_out(const struct settings *settings, const char *label,
                                   const union address *client, const char *target,
                                   const char *fingerprint)
{
	const char *subdirectory;
	const struct export_settings *export =
		settings_find_export(settings, target, &subdirectory);
	char text[ADDRESS_TEXT_MAX];

	warn_of_client(export, label, address_format(client, text), target, fingerprint);
}

static bool is_same_directory(const char *a, const char *b)
{
	struct stat one, other;

	return !strcmp(a, b) || (!stat(a, &one) && !stat(b, &other) && one.st_dev == other.st_dev &&
	                         one.st_ino == other.st_ino);
}

static void check_client(const struct settings *settings, const json_t *client)
{
	const char *target = json_get_text(client, "export"), *subdirectory;
	const char *fingerprint = json_get_text(client, "key_fingerprint");
	const struct export_settings *export =
		settings_find_export(settings, target, &subdirectory);
	const char *from = "no address";
	bool is_admitted = export_admits(export, fingerprint, NULL);
	const json_t *path;
	size_t i;

	json_array_foreach(json_object_get(client, "paths"), i, path) {
		union address address;

		if (i && !is_admitted)
			break;
		from = json_get_text(path, "remote");
		is_admitted = export_admits(export, fingerprint,
		                            address_parse(&address, from) ? NULL : &address);
	}
	if (is_admitted &&
	    !is_same_directory(export->directory, json_get_text(client, "directory")))
		is_admitted = false;
	if (!is_admitted && *fingerprint && *target == '/')
		warn_of_client(export, json_get_text(client, "label"), from, target, fingerprint);
}

static void check_clients(const struct settings *settings)
{
	json_t *request = json_pack("{ss}", "command", "clients"), *reply, *client;
	struct control_address *addresses;
	struct failure ignored;
	size_t index;

	for (size_t i = control_list(CONTROL_SERVER, &addresses); i--;) {
		control_call(&addresses[i], geteuid() ? geteuid() : CONTROL_ANY_USER, request,
		             &reply, NULL, &ignored);
		if (!strcmp(json_get_text(reply, "state_dir"), settings->state_dir))
			json_array_foreach(json_object_get(reply, "clients"), index, client)
				check_client(settings, client);
		json_decref(reply);
	}
	free(addresses);
	json_decref(request);
}

int settings_check(const struct settings *settings)
{
	for (unsigned i = 0; i < settings->export_count; i++) {
		const struct export_settings *export = &settings->exports[i];
		struct stat status;
		int error = stat(export->directory, &status) ? errno : 0;

		if (error || !S_ISDIR(status.st_mode)) {
			log_error("cannot export %s as /%s: %s", export->directory, export->name,
			          error_text(error ? error : ENOTDIR));
			return EXIT_FAILURE;
		}
		warn_of_default_key(export);
	}
	check_clients(settings);
	printf("The settings are good: %u export%s.\n", settings->export_count,
	       settings->export_count == 1 ? "" : "s");
	return usage_finish(EXIT_SUCCESS);
}
