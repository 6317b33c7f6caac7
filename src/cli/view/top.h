/* How plaitfs top looks. `history` is an array from rates_between(), the newest last. */
#pragma once

#include "cli/view/page.h"

#define TOP_HISTORY_MAX 120

/* Fills a terminal. `hint` goes at the end of the first line. */
void top_draw(struct page *page, const json_t *history, const char *hint);
void top_print_line(struct page *page, const json_t *rates);
/* The same for a server. */
void server_top_draw(struct page *page, const json_t *history, const char *hint);
void server_top_print(struct page *page, const json_t *rates);

typedef void top_panel(struct page *page, const json_t *rates, size_t rows);
/* The panels, which end with NULL, share what is left, and stay in place as their rows come and go.
 */
void share_page(struct page *page, const json_t *rates, top_panel *const *panels);
