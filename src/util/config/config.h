/* Config files: sections of `key = value` lines, read in two steps. config_read() takes the text
 * apart, and config_apply() stores a section's values by a table of keys. Whatever either cannot
 * use is refused as "FILE:LINE: cause". */
#pragma once

#include "util/base.h"

#define CONFIG_SIZE_MAX (4 * MIB)
#define CONFIG_KEYS_MAX 64 /* in one table */

struct config_entry {
	const char *key, *value;
	unsigned line;
};

/* [KIND NAME] */
struct config_section {
	const char *kind, *name; /* the name may be empty */
	unsigned line;
	const struct config_entry *entries;
	size_t entry_count;
};

struct config {
	char *path, *directory, *text;
	struct config_section *sections;
	struct config_entry *entries;
	size_t section_count, entry_count;
};

/* Call config_fini() whether these fail or not. A missing file is -ENOENT. */
int config_read(struct config *config, const char *path, struct failure *failure);
int config_parse(struct config *config, const char *path, const char *text, size_t length,
                 struct failure *failure);
void config_fini(struct config *config);

/* Puts "FILE:LINE: " before the failure's text, and returns -EINVAL. */
int config_fail_at(const struct config *config, unsigned line, struct failure *failure);
#define config_fail(config, line, failure, ...) \
	(failure_set(failure, __VA_ARGS__), config_fail_at(config, line, failure))

struct config_key;

/* One value on its way into a field. */
struct config_value {
	const struct config_key *key;
	const char *text;
	const char *directory; /* where relative paths start; NULL for the working directory */
	bool first;            /* a list starts afresh, in place of what it inherited */
	void *field;
};

/* A table of these ends with one that has no name. */
struct config_key {
	const char *name;
	int (*store)(const struct config_value *value, struct failure *failure);
	size_t offset; /* of the field in the target */
	unsigned least, most;
	bool repeatable;
};

/* Into a bool. */
int config_store_switch(const struct config_value *value, struct failure *failure);
/* Into an unsigned, from key->least to key->most: as it is, in bytes, and in milliseconds. */
int config_store_count(const struct config_value *value, struct failure *failure);
int config_store_size(const struct config_value *value, struct failure *failure);
int config_store_time(const struct config_value *value, struct failure *failure);
/* Into a char *, made absolute. It frees the old one. */
int config_store_path(const struct config_value *value, struct failure *failure);

/* Values from one source, such as a section or a command line, going into one target. */
struct config_filler {
	const struct config_key *keys;
	void *target;
	const char *directory;
	uint64_t seen; /* a bit for each key */
};

const struct config_key *config_find_key(const struct config_key *keys, const char *name);
/* Says that there is no such `what`, with the likely cure. */
int config_fail_unknown(const struct config_key *keys, const char *what, const char *name,
                        struct failure *failure);
int config_fill(struct config_filler *filler, const char *name, const char *text,
                struct failure *failure);
int config_apply(const struct config *config, const struct config_section *section,
                 const struct config_key *keys, void *target, struct failure *failure);
/* The index of the section's kind among `kinds`, unless it is unknown or repeats a section. */
int config_section_kind(const struct config *config, const struct config_section *section,
                        const char *const *kinds, size_t count, struct failure *failure);
/* The line of a key in a section, or else the section's own. */
unsigned config_line_of(const struct config_section *section, const char *key);
