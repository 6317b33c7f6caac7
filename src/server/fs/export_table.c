#include "server/fs/export_table.h"

#include <stdlib.h>
#include <unistd.h>

#include "server/server.h"
#include "util/log.h"

static bool any_grant_squashes(const struct settings *settings, bool squashes)
{
	for (unsigned i = 0; i < settings->export_count; i++) {
		const struct export_settings *export = &settings->exports[i];

		for (unsigned j = 0; j < export->grant_count; j++)
			if ((export->grants[j].rules.root_squash ||
			     export->grants[j].rules.all_squash) == squashes)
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

static bool lies_under(const char *path, const char *top)
{
	size_t length = strlen(top);

	return !strncmp(path, top, length) && (length == 1 || path[length] == '/');
}

static void warn_if_exported(const struct catalog *catalog, char *const *tops, const char *secret)
{
	char *path = realpath(secret, NULL);

	for (unsigned i = 0; path && i < catalog->settings->export_count; i++)
		if (tops[i] && lies_under(path, tops[i]))
			log_warning("%s is inside the export of %s, and a client that reads it can "
			            "get past its rules; move it elsewhere",
			            secret, tops[i]);
	free(path);
}

/* Looks at what the exports hold of each other, and of the server's secrets. */
static void survey(struct catalog *catalog)
{
	const struct settings *settings = catalog->settings;
	unsigned count = settings->export_count;
	char **tops = xcalloc(count, sizeof(*tops));

	for (unsigned i = 0; i < count; i++)
		tops[i] = realpath(settings->exports[i].directory, NULL);
	warn_if_exported(catalog, tops, settings->state_dir);
	for (unsigned i = 0; i < count; i++) {
		for (unsigned j = 0; j < settings->exports[i].grant_count; j++)
			warn_if_exported(catalog, tops, settings->exports[i].grants[j].key_file);
		for (unsigned j = 0; j < count; j++)
			catalog->overlaps |= tops[i] && tops[j] && lies_under(tops[i], tops[j]) &&
			                     !volume_equal(&catalog->trees[i]->volume,
			                                   &catalog->trees[j]->volume);
	}
	for (unsigned i = 0; i < count; i++)
		free(tops[i]);
	free(tops);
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
	if (error) {
		catalog_free(catalog);
		return error;
	}
	survey(catalog);
	*out = catalog;
	return 0;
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
