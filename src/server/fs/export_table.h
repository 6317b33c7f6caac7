/* The settings in force, with each export's directory open. A reload makes a new export table. */
#pragma once

#include "server/fs/export.h"

struct export_table {
	struct settings *settings;
	bool overlaps;            /* one export holds another that is on a different file system */
	struct export *exports[]; /* one for each of settings->exports */
};

/* Takes over the settings, even if it fails. Exports that are the same in `old`, which may be NULL,
 * share their exports with it. It may block. */
int export_table_new(struct settings *settings, const struct export_table *old,
                     const struct key *secret, struct descriptors *descriptors,
                     struct name_cache *name_cache, struct export_table **table,
                     struct failure *failure);
/* NULL is allowed. */
void export_table_free(struct export_table *table);

struct export *export_table_get(const struct export_table *table,
                                const struct export_settings *configured);
/* Whether any key lets root be root. */
bool settings_admit_root(const struct settings *settings);
