/* The syntax of a config file. The text is copied once and cut up in place. */
#include "util/config/config.h"

#include <stdlib.h>
#include <string.h>

#include "util/config/nfs.h"
#include "util/files.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0" /* what copying from a web page leaves */
#define SECTIONS_MAX 4096

static size_t blank_length(const char *text)
{
	if (!strncmp(text, NO_BREAK_SPACE, 2))
		return 2;
	return *text && strchr(" \t\f\v", *text);
}

static char *skip_blanks(char *text)
{
	while (blank_length(text))
		text += blank_length(text);
	return text;
}

static bool ends_line(const char *text)
{
	return !*text || *text == '#' || *text == ';';
}

/* Drops blanks from both ends and, if asked, a comment that follows a blank. */
static char *trim(char *text, bool has_comment)
{
	char *start = skip_blanks(text), *end = start;

	for (char *at = text; *at;) {
		if (!blank_length(at)) {
			end = ++at;
			continue;
		}
		at = skip_blanks(at);
		if (has_comment && ends_line(at))
			break;
	}
	*end = '\0';
	return start;
}

static bool is_quote(char character)
{
	return character == '"' || character == '\'';
}

/* Moves the quoted text at `text` over its opening quote. Returns what follows, or NULL. */
static char *unquote(char *text)
{
	char quote = *text, *out = text, *at = text + 1;

	for (; *at != quote; at++) {
		if (!*at)
			return NULL;
		at += quote == '"' && at[0] == '\\' && (at[1] == '"' || at[1] == '\\');
		*out++ = *at;
	}
	*out = '\0';
	return skip_blanks(at + 1);
}

/* Each of these takes a line from its first character, and returns what is wrong, or NULL. */

static const char *take_section(struct config_section *section, char *text)
{
	char *kind = skip_blanks(text + 1), *kind_end = kind;

	while (*kind_end && *kind_end != ']' && !blank_length(kind_end))
		kind_end++;

	char *name = skip_blanks(kind_end);
	bool quoted = is_quote(*name);
	char *bracket = quoted ? unquote(name) : strchr(name, ']');

	if (!bracket || *bracket != ']')
		return quoted && !bracket ? "a quote is not closed" : "the section lacks its ']'";
	if (!ends_line(skip_blanks(bracket + 1)))
		return "only a comment may follow a section's ']'";
	*kind_end = *bracket = '\0';
	section->kind = kind;
	section->name = quoted ? name : trim(name, false);
	return NULL;
}

static const char *take_entry(struct config_entry *entry, char *text)
{
	char *equals = strchr(text, '=');

	if (*text == '/' && strchr(text, '('))
		return "this is a line of /etc/exports; write an [export NAME] section with "
		       "'directory = PATH'";
	if (!equals && nfs_advice(trim(text, true), false))
		return nfs_advice(text, false);
	if (!equals || equals == text)
		return "expected 'key = value' or '[section]'";
	*equals = '\0';
	entry->key = trim(text, false);

	char *value = skip_blanks(equals + 1);

	if (!is_quote(*value)) {
		entry->value = trim(equals + 1, true);
		return NULL;
	}

	const char *rest = unquote(value);

	entry->value = value;
	if (!rest)
		return "a quote is not closed";
	return ends_line(rest) ? NULL : "only a comment may follow a quoted value";
}

/* Makes room for one more, doubling when the count is a power of two. */
static void *grow(void *items, size_t count, size_t size)
{
	return count & (count - 1) ? items : xrealloc(items, MAX(2 * count, 1) * size);
}

static const char *take_line(struct config *config, char *text, unsigned line)
{
	/* On any line, since files get joined. */
	text = skip_blanks(text + (strncmp(text, BYTE_ORDER_MARK, 3) ? 0 : 3));
	if (ends_line(text))
		return NULL;
	if (*text == '[') {
		if (config->section_count == SECTIONS_MAX)
			return "there are too many sections";
		config->sections =
			grow(config->sections, config->section_count, sizeof(*config->sections));
		config->sections[config->section_count] = (struct config_section){.line = line};
		return take_section(&config->sections[config->section_count++], text);
	}

	struct config_entry entry = {.line = line};
	const char *problem = take_entry(&entry, text);

	if (problem || !config->section_count)
		return problem ? problem : "a key must come after a [section] line";
	config->entries = grow(config->entries, config->entry_count, sizeof(entry));
	config->entries[config->entry_count++] = entry;
	config->sections[config->section_count - 1].entry_count++;
	return NULL;
}

int config_parse(struct config *config, const char *path, const char *text, size_t length,
                 struct failure *failure)
{
	char *whole = path_absolute(NULL, path);

	*config = (struct config){.path = xstrdup(path), .directory = path_parent(whole)};
	free(whole);
	config->text = xcalloc(1, length + 1);
	memcpy(config->text, text, length);
	if (!strncmp(config->text, "\xff\xfe", 2) || !strncmp(config->text, "\xfe\xff", 2))
		return config_fail(config, 1, failure, "this is UTF-16; save the file as UTF-8");

	char *end = config->text + length, *next = config->text;

	for (unsigned line = 1; next < end; line++) {
		char *start = next, *stop = start + strcspn(start, "\r\n");

		if (!*stop && stop < end)
			return config_fail(config, line, failure,
			                   "there is a NUL byte; save the file as UTF-8 text");
		next = stop + (strncmp(stop, "\r\n", 2) ? 1 : 2);
		*stop = '\0';

		const char *problem = take_line(config, start, line);

		if (problem)
			return config_fail(config, line, failure, "%s", problem);
	}
	for (size_t i = 0, first = 0; i < config->section_count; i++) {
		if (config->sections[i].entry_count)
			config->sections[i].entries = config->entries + first;
		first += config->sections[i].entry_count;
	}
	return 0;
}

int config_read(struct config *config, const char *path, struct failure *failure)
{
	size_t length;
	char *text;
	int error = read_file(path, CONFIG_SIZE_MAX, &text, &length);

	*config = (struct config){0};
	if (error)
		return fail(failure, error, "cannot read %s: %s", path, error_text(error));
	error = config_parse(config, path, text, length, failure);
	free(text);
	return error;
}

void config_fini(struct config *config)
{
	free(config->path);
	free(config->directory);
	free(config->text);
	free(config->sections);
	free(config->entries);
}

int config_fail_at(const struct config *config, unsigned line, struct failure *failure)
{
	return fail(failure, -EINVAL, "%s:%u: %s", config->path, line, failure->text);
}
