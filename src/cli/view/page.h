/* Text for a person, on stdout. It is all escaped, since much of it comes from other processes. */
#pragma once

#include "util/text/json.h"

#define TABLE_COLUMNS_MAX 12

enum style {
	STYLE_PLAIN,
	STYLE_BOLD,
	STYLE_GOOD,
	STYLE_WARNING,
	STYLE_BAD
};

struct page {
	bool colour;
	/* For a page that fills a terminal, whose lines are cut to fit. Otherwise 0. */
	unsigned width, height;
	unsigned lines; /* printed so far */
};

/* In colour only on a terminal, and unless NO_COLOR is set. */
struct page page_of_stdout(void);
void page_line(struct page *page, enum style style, const char *format, ...) PRINTF_LIKE(3, 4);
void page_gap(struct page *page);
/* Consumes the value. */
void print_json(json_t *value);

struct table {
	const char *alignments; /* 'l' or 'r' for each column */
	struct cell *cells;
	size_t count;
};

/* Takes a heading for each alignment. */
struct table table_of(const char *alignments, ...);
/* Cells fill the rows from left to right. */
void table_add(struct table *table, enum style style, const char *format, ...) PRINTF_LIKE(3, 4);
/* "-" stands for an empty text. */
void table_add_text(struct table *table, const char *text);
void table_add_size(struct table *table, double bytes);
void table_add_time(struct table *table, double us);
void table_add_count(struct table *table, double count);
/* A path's state, from its status. */
void table_add_state(struct table *table, const json_t *path);
/* Empty, like the whole column, unless one of the paths is encrypted. */
const char *cipher_heading(const json_t *paths);
/* Prints it and frees it. On a page too narrow for it, the widest columns give way. */
void table_print(struct table *table, struct page *page);
