/* What the files of this room share. */
#pragma once

#include "server/config/settings.h"

/* The keys of [server], which fill a struct settings. */
extern const struct config_key settings_server_keys[];

/* The defaults, with no export. */
struct settings *settings_new(void);
struct access_rule settings_default_access_rule(void);
/* Copies the model's clients and rights, and takes over `key_file`, for which NULL means the
 * default. */
void settings_add_access_rule(struct export_settings *export, const struct access_rule *model,
                              const char *name, char *key_file, unsigned line);
/* Lays the command line's values for [server] over the settings. */
int settings_override(struct settings *settings, const struct arguments *arguments,
                      struct failure *failure);
/* `export` may be NULL, and `client` NULL for any. */
bool export_admits(const struct export_settings *export, const char *fingerprint,
                   const union address *client);

/* check.c: what --check does once the settings are read. Returns the status to exit with. */
int settings_check(const struct settings *settings);
/* If [access] sections have taken it from the export. */
void warn_of_default_key(const struct export_settings *export);
