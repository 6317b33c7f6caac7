/* Numbers, sizes and times as people write and read them. */
#pragma once

#include "util/base.h"

#define UNITS_TEXT_MAX 32

/* Each returns -EINVAL, or -ERANGE for what does not fit or comes to a fraction. A size or time may
 * have a decimal point, and a space before its unit, which is in any letter case. */
int parse_count(const char *text, uint64_t *count);
/* Bytes, or K, M, G or T, each 1024 of the last, also spelt KB or KiB. */
int parse_size(const char *text, uint64_t *bytes);
/* ms, s, m or min, h or d. A bare number is seconds. */
int parse_time(const char *text, uint64_t *ms);
/* yes, true, on or 1; no, false, off or 0. */
int parse_switch(const char *text, bool *on);

/* These round to three digits, and return `text`: "1.50 MiB", "12.0 ms", "45.6k". */
char *format_size(double bytes, char text[UNITS_TEXT_MAX]);
char *format_time(double us, char text[UNITS_TEXT_MAX]);
char *format_count(double count, char text[UNITS_TEXT_MAX]);
