/* Shorthands for Jansson. The getters take anything, NULL included. */
#pragma once

#include <jansson.h>

#include "util/histogram.h"

/* A JSON string for any bytes, such as a file's name or a peer's words: see text_escape(). */
json_t *json_text(const char *text);
/* A JSON string of two hexadecimal digits for each byte. */
json_t *json_hex(const void *bytes, size_t length);
/* A member that is a string, or "". */
const char *json_get_text(const json_t *object, const char *key);
/* A member that is a whole number and not negative, or 0. */
uint64_t json_get_count(const json_t *object, const char *key);
void json_set_text(json_t *object, const char *key, const char *text);
void json_set_count(json_t *object, const char *key, uint64_t count);
/* {"total_ns": N, "buckets": [N, ...]} */
json_t *json_histogram(const struct histogram *histogram);
