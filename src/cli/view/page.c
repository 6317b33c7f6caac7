#include "cli/view/page.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <wchar.h>

#include "util/log.h"
#include "util/text/units.h"

#define GAP 2
#define UNLIMITED SIZE_MAX

struct cell {
	char *text;
	enum style style;
};

struct page page_of_stdout(void)
{
	const char *no_colour = getenv("NO_COLOR"), *terminal = getenv("TERM");

	return (struct page){.colour = isatty(STDOUT_FILENO) && !(no_colour && *no_colour) &&
	                               !(terminal && !strcmp(terminal, "dumb"))};
}

static char *escaped(const char *format, va_list arguments) PRINTF_LIKE(1, 0);
static char *escaped(const char *format, va_list arguments)
{
	char raw[8 * KIB];

	vsnprintf(raw, sizeof(raw), format, arguments);

	size_t size = 4 * strlen(raw) + 1;

	return text_escape(xmalloc(size), size, raw);
}

/* The columns that the text takes, up to `limit`, and in *length the bytes that fit in them. */
static size_t measure(const char *text, size_t limit, size_t *length)
{
	size_t columns = 0, size = strlen(text);

	for (*length = 0; *length < size;) {
		mbstate_t state = {0};
		wchar_t character = L'?';
		size_t bytes = mbrtowc(&character, text + *length, size - *length, &state);
		size_t width = (size_t)abs(wcwidth(character));

		if (columns + width > limit)
			break;
		columns += width;
		*length += bytes <= size ? bytes : 1;
	}
	return columns;
}

static void put_styled(const struct page *page, enum style style, const char *text, size_t length)
{
	static const char *const codes[] = {[STYLE_BOLD] = "1",
	                                    [STYLE_GOOD] = "32",
	                                    [STYLE_WARNING] = "33",
	                                    [STYLE_BAD] = "31"};

	if (page->colour && style != STYLE_PLAIN)
		printf("\033[%sm%.*s\033[m", codes[style], (int)length, text);
	else
		fwrite(text, 1, length, stdout);
}

/* On a full screen a line starts by moving to its place and clearing it, so nothing scrolls. */
static bool begin_line(struct page *page)
{
	if (page->height && page->lines == page->height)
		return false;
	page->lines++;
	if (page->height)
		printf("\033[%uH\033[K", page->lines);
	return true;
}

static void end_line(const struct page *page)
{
	if (!page->height)
		putchar('\n');
}

void page_line(struct page *page, enum style style, const char *format, ...)
{
	va_list arguments;
	size_t length;

	if (!begin_line(page))
		return;
	va_start(arguments, format);

	char *text = escaped(format, arguments);

	va_end(arguments);
	measure(text, page->width ? page->width : UNLIMITED, &length);
	put_styled(page, style, text, length);
	end_line(page);
	free(text);
}

void page_gap(struct page *page)
{
	if (begin_line(page))
		end_line(page);
}

void print_json(json_t *value)
{
	size_t layout = isatty(STDOUT_FILENO) ? JSON_INDENT(2) : 0;

	json_dumpf(value, stdout, layout | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(6));
	putchar('\n');
	json_decref(value);
}

struct table table_of(const char *alignments, ...)
{
	struct table table = {.alignments = alignments};
	va_list headings;

	REQUIRE(strlen(alignments) <= TABLE_COLUMNS_MAX);
	va_start(headings, alignments);
	while (table.count < strlen(alignments))
		table_add(&table, STYLE_BOLD, "%s", va_arg(headings, const char *));
	va_end(headings);
	return table;
}

void table_add(struct table *table, enum style style, const char *format, ...)
{
	va_list arguments;

	table->cells = xrealloc(table->cells, (table->count + 1) * sizeof(*table->cells));
	va_start(arguments, format);
	table->cells[table->count++] = (struct cell){escaped(format, arguments), style};
	va_end(arguments);
}

void table_add_text(struct table *table, const char *text)
{
	table_add(table, STYLE_PLAIN, "%s", *text ? text : "-");
}

void table_add_size(struct table *table, double bytes)
{
	char text[UNITS_TEXT_MAX];

	table_add_text(table, format_size(bytes, text));
}

void table_add_time(struct table *table, double us)
{
	char text[UNITS_TEXT_MAX];

	table_add_text(table, us > 0 ? format_time(us, text) : "");
}

void table_add_count(struct table *table, double count)
{
	char text[UNITS_TEXT_MAX];

	table_add_text(table, format_count(count, text));
}

void table_add_state(struct table *table, const json_t *path)
{
	const char *state = json_get_text(path, "state");

	if (strcmp(state, "connected"))
		table_add(table, strstr(state, "connecting") ? STYLE_WARNING : STYLE_BAD, "%s",
		          state);
	else if (json_is_true(json_object_get(path, "standby")))
		table_add_text(table, "standby");
	else
		table_add(table, STYLE_GOOD, "%s", state);
}

const char *cipher_heading(const json_t *paths)
{
	const json_t *path;
	size_t i;

	json_array_foreach(paths, i, path)
		if (*json_get_text(path, "cipher"))
			return "CIPHER";
	return "";
}

static void fit_columns(const struct table *table, size_t columns, size_t room, size_t *widths)
{
	size_t total = GAP * (columns - 1), length;

	for (size_t i = 0; i < table->count; i++) {
		size_t width = measure(table->cells[i].text, UNLIMITED, &length);

		widths[i % columns] = MAX(widths[i % columns], width);
	}
	for (size_t i = 0; i < columns; i++)
		total += widths[i];
	for (; total > MAX(room, GAP * (columns - 1)); total--) {
		size_t widest = 0;

		for (size_t i = 1; i < columns; i++)
			widest = widths[i] > widths[widest] ? i : widest;
		widths[widest]--;
	}
}

void table_print(struct table *table, struct page *page)
{
	size_t columns = strlen(table->alignments), widths[TABLE_COLUMNS_MAX] = {0};

	REQUIRE(table->count % columns == 0);
	fit_columns(table, columns, page->width ? page->width : UNLIMITED, widths);
	for (size_t row = 0; row < table->count && begin_line(page); row += columns) {
		size_t spaces = 0, length;

		for (size_t i = 0; i < columns; i++) {
			const struct cell *cell = &table->cells[row + i];
			size_t slack = widths[i] - measure(cell->text, widths[i], &length);
			bool right = table->alignments[i] == 'r';

			if (length) {
				printf("%*s", (int)(spaces + (right ? slack : 0)), "");
				put_styled(page, cell->style, cell->text, length);
				spaces = 0;
			}
			spaces += GAP + (right && length ? 0 : slack);
		}
		end_line(page);
	}
	for (size_t i = 0; i < table->count; i++)
		free(table->cells[i].text);
	free(table->cells);
}
