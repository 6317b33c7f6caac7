/* The table of operations in docs/protocol.md says what the code does. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/ops.h"
#include "unit.h"

/* In the order of their bits. */
static const char *const field_names[] = {
	"caller", "node",   "name",       "node2",  "name2", "place", "xattr",  "file",
	"file2",  "offset", "offset2",    "length", "flags", "mode",  "change", "lock",
	"ticket", "entry",  "attributes", "parent", "space", "data",  "path",
};

static void print_cell(FILE *row, uint32_t fields)
{
	ck_assert_uint_lt(fields, BIT(ARRAY_SIZE(field_names)));
	for (unsigned bit = 0; bit < ARRAY_SIZE(field_names); bit++)
		if (fields & BIT(bit))
			fprintf(row, " %s%s", field_names[bit], fields >> bit > 1 ? "," : "");
	fputs(" |", row);
}

TEST(every_operation_has_its_row)
{
	static char page[64 * KIB];
	const char *top = getenv("srcdir");
	char path[PATH_MAX], text[512];

	snprintf(path, sizeof(path), "%s/docs/protocol.md", top ? top : ".");

	FILE *file = fopen(path, "r");

	ck_assert_msg(file, "cannot open %s: set srcdir to the top of the tree", path);
	ck_assert_uint_gt(fread(page, 1, sizeof(page) - 1, file), 0);
	fclose(file);
	for (unsigned op = 0; op < OP_COUNT; op++) {
		FILE *row = fmemopen(text, sizeof(text), "w");

		fprintf(row, "| %u %s |", op, op_table[op].name);
		print_cell(row, op_table[op].request_fields);
		print_cell(row, op_table[op].reply_fields);
		fputs(op_table[op].traits & OP_KEPT ? " KEEP" : "", row);
		fclose(row);
		ck_assert_msg(strstr(page, text), "%s needs a row that starts: %s", path, text);
	}
}
