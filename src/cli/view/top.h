/* How plaitfs top looks. `history` is an array from rates_between(), the newest last. */
#pragma once

#include "cli/view/page.h"

#define TOP_HISTORY_MAX 120

/* Fills a terminal. `hint` goes at the end of the first line. */
void top_draw(struct page *page, const json_t *history, const char *hint);
void top_print_line(struct page *page, const json_t *rates);
