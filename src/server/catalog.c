#include "server/catalog.h"

#include <stdlib.h>
#include <unistd.h>

#include "server/server.h"

static bool any_grant_squashes(const struct settings *settings, bool squashes)
{
	for (unsigned i = 0; i < settings->export_count; i++) {
		const struct export_settings *export = &settings->exports[i];

		for (unsigned j = 0; j < export->grant_count; j++)
			if ((export->grants[j].root_squash || export->grants[j].all_squash) ==
			    squashes)
				return true;
	}
	return false;
}

bool settings_admit_root(const struct settings *settings)
{
	return any_grant_squashes(settings, false);
}

static struct tree *share_with(const struct catalog *old, struct tree *tree)
{
	for (unsigned i = 0; old && i < old->settings->export_count; i++) {
		if (tree_equal(old->trees[i], tree)) {
			tree_put(tree);
			return tree_get(old->trees[i]);
		}
	}
	return tree;
}

int catalog_new(struct server *server, struct settings *settings, const struct catalog *old,
                struct catalog **out, struct failure *failure)
{
	struct catalog *catalog =
		xcalloc(1, sizeof(*catalog) + settings->export_count * sizeof(struct tree *));
	int error = 0;

	catalog->settings = settings;
	if (geteuid() == 0 && !identity_switches() && any_grant_squashes(settings, true))
		error = fail(
			failure, -EPERM,
			"cannot squash root, since this server cannot act as other users; give it "
			"CAP_SETUID and CAP_SETGID, run it as an ordinary user, or turn "
		        "root_squash off");
	for (unsigned i = 0; !error && i < settings->export_count; i++) {
		error = tree_open(&settings->exports[i], &server->state.secret,
		                  &server->descriptors, &server->places, &catalog->trees[i],
		                  failure);
		if (!error)
			catalog->trees[i] = share_with(old, catalog->trees[i]);
	}
	if (error)
		catalog_free(catalog);
	else
		*out = catalog;
	return error;
}

void catalog_free(struct catalog *catalog)
{
	if (!catalog)
		return;
	for (unsigned i = 0; i < catalog->settings->export_count; i++)
		tree_put(catalog->trees[i]);
	settings_free(catalog->settings);
	free(catalog);
}

struct tree *catalog_tree(const struct catalog *catalog, const struct export_settings *export)
{
	return catalog->trees[export - catalog->settings->exports];
}
