/* The meaning of a config file: keys found in a table, and their values checked and stored. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "util/config/config.h"
#include "util/config/nfs.h"
#include "util/files.h"
#include "util/text/spelling.h"
#include "util/text/units.h"

int config_store_switch(const struct config_value *value, struct failure *failure)
{
	if (parse_switch(value->text, value->field))
		return fail(failure, -EINVAL, "%s must be yes or no, not '%.80s'", value->key->name,
		            value->text);
	return 0;
}

static bool store_number(const struct config_value *value, int (*parse)(const char *, uint64_t *))
{
	uint64_t number;

	if (parse(value->text, &number) || number < value->key->least || number > value->key->most)
		return false;
	*(unsigned *)value->field = (unsigned)number;
	return true;
}

int config_store_count(const struct config_value *value, struct failure *failure)
{
	if (store_number(value, parse_count))
		return 0;
	return fail(failure, -EINVAL, "%s must be a whole number from %u to %u, not '%.80s'",
	            value->key->name, value->key->least, value->key->most, value->text);
}

int config_store_size(const struct config_value *value, struct failure *failure)
{
	if (store_number(value, parse_size))
		return 0;
	return fail(failure, -EINVAL, "%s must be a size from %zuK to %zuM, not '%.80s'",
	            value->key->name, value->key->least / KIB, value->key->most / MIB, value->text);
}

int config_store_time(const struct config_value *value, struct failure *failure)
{
	if (store_number(value, parse_time))
		return 0;
	return fail(failure, -EINVAL,
	            "%s must be a time from %ums to %us, in ms, s, min or h, not '%.80s'",
	            value->key->name, value->key->least, value->key->most / 1000, value->text);
}

int config_store_path(const struct config_value *value, struct failure *failure)
{
	char **field = value->field;

	free(*field);
	*field = path_absolute(value->directory, value->text);
	if (strlen(*field) >= PATH_MAX)
		return fail(failure, -EINVAL, "%s is too long for a path", value->key->name);
	return 0;
}

const struct config_key *config_find_key(const struct config_key *keys, const char *name)
{
	for (; keys->name; keys++)
		if (!strcasecmp(keys->name, name))
			return keys;
	return NULL;
}

int config_fail_unknown(const struct config_key *keys, const char *what, const char *name,
                        struct failure *failure)
{
	struct spelling spelling = {.word = name};
	const char *advice = nfs_advice(name, config_find_key(keys, "path"));

	if (advice)
		return fail(failure, -EINVAL, "'%s' is an NFS option: %s", name, advice);
	for (; keys->name; keys++)
		spelling_consider(&spelling, keys->name);
	return fail(failure, -EINVAL, "unknown %s '%.80s'%s", what, name,
	            spelling_hint(&spelling, "").text);
}

int config_fill(struct config_filler *filler, const char *name, const char *text,
                struct failure *failure)
{
	const struct config_key *key = config_find_key(filler->keys, name);

	if (!key)
		return config_fail_unknown(filler->keys, "key", name, failure);
	REQUIRE(key - filler->keys < CONFIG_KEYS_MAX);

	uint64_t bit = UINT64_C(1) << (key - filler->keys);
	struct config_value value = {
		.key = key,
		.text = text,
		.directory = filler->directory,
		.first = !(filler->seen & bit),
		.field = (char *)filler->target + key->offset,
	};

	if (!value.first && !key->repeatable)
		return fail(failure, -EINVAL, "%s is given twice, and takes one value", key->name);
	if (!*text)
		return fail(failure, -EINVAL, "%s needs a value", key->name);
	filler->seen |= bit;
	return key->store(&value, failure);
}

int config_apply(const struct config *config, const struct config_section *section,
                 const struct config_key *keys, void *target, struct failure *failure)
{
	struct config_filler filler = {keys, target, config->directory, 0};

	for (size_t i = 0; i < section->entry_count; i++) {
		const struct config_entry *entry = &section->entries[i];

		if (config_fill(&filler, entry->key, entry->value, failure))
			return config_fail_at(config, entry->line, failure);
	}
	return 0;
}

int config_section_kind(const struct config *config, const struct config_section *section,
                        const char *const *kinds, size_t count, struct failure *failure)
{
	int kind = spelling_choose("section", section->kind, kinds, count, failure);

	if (kind < 0)
		return config_fail_at(config, section->line, failure);
	for (const struct config_section *other = config->sections; other < section; other++)
		if (!strcasecmp(other->kind, section->kind) && !strcmp(other->name, section->name))
			return config_fail(config, section->line, failure,
			                   "this section repeats the one on line %u", other->line);
	return kind;
}

unsigned config_line_of(const struct config_section *section, const char *key)
{
	for (size_t i = 0; i < section->entry_count; i++)
		if (!strcasecmp(section->entries[i].key, key))
			return section->entries[i].line;
	return section->line;
}
