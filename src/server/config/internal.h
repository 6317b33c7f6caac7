/* What the settings*.c files share. */
#pragma once

#include "server/config/settings.h"

/* The keys of [server], which fill a struct settings. */
extern const struct config_key settings_server_keys[];

/* The defaults, with no export. */
struct settings *settings_new(void);
struct grant settings_default_grant(void);
/* Copies the model's clients and rules, and takes over `key_file`, for which NULL means the
 * default. */
void settings_add_grant(struct export_settings *export, const struct grant *model, const char *name,
                        char *key_file, unsigned line);
/* Lays the command line's values for [server] over the settings. */
int settings_override(struct settings *settings, const struct arguments *arguments,
                      struct failure *failure);
