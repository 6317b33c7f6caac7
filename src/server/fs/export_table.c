#include "server/fs/export_table.h"

#include <stdlib.h>
#include <unistd.h>

#include "server/fs/credentials.h"
#include "util/log.h"

static bool any_access_rule_squashes(const struct settings *settings, bool squashes)
{
	for (unsigned i = 0; i < settings->export_count; i++) {
		const struct export_settings *configured = &settings->exports[i];

		for (unsigned j = 0; j < configured->rule_count; j++)
			if ((configured->rules[j].rights.root_squash ||
			     configured->rules[j].rights.all_squash) == squashes)
				return true;
	}
	return false;
}

bool settings_admit_root(const struct settings *settings)
{
	return any_access_rule_squashes(settings, false);
}

static struct export *share_with(const struct export_table *old, struct export *export)
{
	for (unsigned i = 0; old && i < old->settings->export_count; i++) {
		if (export_equal(old->exports[i], export)) {
			export_put(export);
			return export_get(old->exports[i]);
		}
	}
	return export;
}

static bool lies_under(const char *path, const char *top)
{
	size_t length = strlen(top);

	return !strncmp(path, top, length) && (length == 1 || path[length] == '/');
}

static void warn_if_exported(const struct export_table *table, char *const *tops,
                             const char *secret)
{
	char *path = realpath(secret, NULL);

	for (unsigned i = 0; path && i < table->settings->export_count; i++)
		if (tops[i] && lies_under(path, tops[i]))
			log_warning("%s is inside the export of %s, and a client that reads it can "
			            "get past its rules; move it elsewhere",
			            secret, tops[i]);
	free(path);
}

/* Looks at what the exports hold of each other, and of the server's secrets. */
static void check_nesting(struct export_table *table)
{
	const struct settings *settings = table->settings;
	unsigned count = settings->export_count;
	char **tops = xcalloc(count, sizeof(*tops));

	for (unsigned i = 0; i < count; i++)
		tops[i] = realpath(settings->exports[i].directory, NULL);
	warn_if_exported(table, tops, settings->state_dir);
	for (unsigned i = 0; i < count; i++) {
		for (unsigned j = 0; j < settings->exports[i].rule_count; j++)
			warn_if_exported(table, tops, settings->exports[i].rules[j].key_file);
		for (unsigned j = 0; j < count; j++)
			table->overlaps |= tops[i] && tops[j] && lies_under(tops[i], tops[j]) &&
			                   !volume_equal(&table->exports[i]->volume,
			                                 &table->exports[j]->volume);
	}
	for (unsigned i = 0; i < count; i++)
		free(tops[i]);
	free(tops);
}

int export_table_new(struct settings *settings, const struct export_table *old,
                     const struct key *secret, struct descriptors *descriptors,
                     struct name_cache *name_cache, struct export_table **out,
                     struct failure *failure)
{
	struct export_table *table =
		xcalloc(1, sizeof(*table) + settings->export_count * sizeof(struct export *));
	int error = 0;

	table->settings = settings;
	if (geteuid() == 0 && !credentials_switches() && any_access_rule_squashes(settings, true))
		error = fail(
			failure, -EPERM,
			"cannot squash root, since this server cannot act as other users; give it "
			"CAP_SETUID and CAP_SETGID, run it as an ordinary user, or turn "
			"root_squash off");
	for (unsigned i = 0; !error && i < settings->export_count; i++) {
		error = export_open(&settings->exports[i], secret, descriptors, name_cache,
		                    &table->exports[i], failure);
		if (!error)
			table->exports[i] = share_with(old, table->exports[i]);
	}
	if (error) {
		export_table_free(table);
		return error;
	}
	check_nesting(table);
	*out = table;
	return 0;
}

void export_table_free(struct export_table *table)
{
	if (!table)
		return;
	for (unsigned i = 0; i < table->settings->export_count; i++)
		export_put(table->exports[i]);
	settings_free(table->settings);
	free(table);
}

struct export *export_table_get(const struct export_table *table,
                                const struct export_settings *configured)
{
	return table->exports[configured - table->settings->exports];
}
