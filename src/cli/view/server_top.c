#include <stdio.h>

#include "cli/view/rates.h"
#include "cli/view/top.h"
#include "util/text/units.h"

#define PRINTED_ROWS_MAX 10

static void name_user(struct table *table, const json_t *user)
{
	table_add_text(table, json_get_text(user, "user"));
}

static void name_client(struct table *table, const json_t *client)
{
	table_add(table, STYLE_PLAIN, "%.8s %s %s", json_get_text(client, "id"),
	          json_get_text(client, "label"), json_get_text(client, "export"));
}

static void name_export(struct table *table, const json_t *export)
{
	table_add_text(table, json_get_text(export, "name"));
}

static void draw_ranking(struct page *page, const char *heading, const json_t *items, size_t rows,
                         void (*name)(struct table *, const json_t *))
{
	char wide[32];

	snprintf(wide, sizeof(wide), "%-22s", heading);

	struct table table = table_of("lrrrrrr", wide, " OPS/s", "   READ/s", "WRITTEN/s",
	                              "  QUEUE", "STORAGE", "RUNNING");

	for (size_t i = 0; i < MIN(rows, json_array_size(items)); i++) {
		const json_t *item = json_array_get(items, i);

		name(&table, item);
		table_add_count(&table, rate_of(item, "requests_per_s"));
		table_add_size(&table, rate_of(item, "read_bytes_per_s"));
		table_add_size(&table, rate_of(item, "written_bytes_per_s"));
		table_add_time(&table, rate_of(item, "queue_us"));
		table_add_time(&table, rate_of(item, "storage_us"));
		table_add_count(&table, rate_of(item, "running"));
	}
	table_print(&table, page);
}

static void draw_users(struct page *page, const json_t *rates, size_t rows)
{
	draw_ranking(page, "USER", json_object_get(rates, "users"), rows, name_user);
}

static void draw_clients(struct page *page, const json_t *rates, size_t rows)
{
	draw_ranking(page, "CLIENT", json_object_get(rates, "clients"), rows, name_client);
}

static void draw_exports(struct page *page, const json_t *rates, size_t rows)
{
	draw_ranking(page, "EXPORT", json_object_get(rates, "exports"), rows, name_export);
}

static top_panel *const panels[] = {draw_users, draw_clients, draw_exports, NULL};

/* Returns whether there is more to show. */
static bool draw_summary(struct page *page, const json_t *rates, const char *hint)
{
	char ops[UNITS_TEXT_MAX], read[UNITS_TEXT_MAX], written[UNITS_TEXT_MAX];

	if (json_object_get(rates, "error")) {
		page_line(page, STYLE_BAD, "%s", json_get_text(rates, "error"));
		return false;
	}
	page_line(page, STYLE_BOLD, "plaitfsd: %s ops/s, read %s/s, written %s/s%s%s",
	          format_count(rate_of(rates, "requests_per_s"), ops),
	          format_size(rate_of(rates, "read_bytes_per_s"), read),
	          format_size(rate_of(rates, "written_bytes_per_s"), written), *hint ? "  " : "",
	          hint);
	return true;
}

void server_top_draw(struct page *page, const json_t *history, const char *hint)
{
	const json_t *rates = json_array_get(history, json_array_size(history) - 1);

	if (draw_summary(page, rates, hint))
		share_page(page, rates, panels);
}

void server_top_print(struct page *page, const json_t *rates)
{
	if (draw_summary(page, rates, "") && json_array_size(json_object_get(rates, "clients")))
		for (top_panel *const *panel = panels; *panel; panel++)
			(*panel)(page, rates, PRINTED_ROWS_MAX);
}
