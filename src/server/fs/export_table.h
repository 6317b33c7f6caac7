/* The settings in force, with each export's directory open. A reload makes a new catalog. */
#pragma once

#include "server/fs/credentials.h"
#include "server/fs/export.h"

struct server;

struct catalog {
	struct settings *settings;
	bool overlaps;        /* one export holds another that is on a different file system */
	struct tree *trees[]; /* one for each of settings->exports */
};

/* Takes over the settings, even if it fails. Exports that are the same in `old`, which may be NULL,
 * share their trees with it. It may block. */
int catalog_new(struct server *server, struct settings *settings, const struct catalog *old,
                struct catalog **catalog, struct failure *failure);
/* NULL is allowed. */
void catalog_free(struct catalog *catalog);

struct tree *catalog_tree(const struct catalog *catalog, const struct export_settings *export);
/* Whether any key lets root be root. */
bool settings_admit_root(const struct settings *settings);
