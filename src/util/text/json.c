#include "util/text/json.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/log.h"

json_t *json_text(const char *text)
{
	size_t size = 4 * strlen(text) + 1;
	char *safe = xmalloc(size);
	json_t *string = json_string(text_escape(safe, size, text));

	free(safe);
	return string;
}

json_t *json_hex(const void *bytes, size_t length)
{
	char *digits = xcalloc(1, 2 * length + 1);

	for (size_t i = 0; i < length; i++)
		snprintf(digits + 2 * i, 3, "%02x", ((const uint8_t *)bytes)[i]);

	json_t *string = json_string(digits);

	free(digits);
	return string;
}

static json_t *json_count(uint64_t count)
{
	return json_integer((json_int_t)MIN(count, (uint64_t)INT64_MAX));
}

const char *json_get_text(const json_t *object, const char *key)
{
	const char *text = json_string_value(json_object_get(object, key));

	return text ? text : "";
}

uint64_t json_get_count(const json_t *object, const char *key)
{
	json_int_t count = json_integer_value(json_object_get(object, key));

	return (uint64_t)MAX(count, 0);
}

void json_set_text(json_t *object, const char *key, const char *text)
{
	json_object_set_new(object, key, json_text(text));
}

void json_set_count(json_t *object, const char *key, uint64_t count)
{
	json_object_set_new(object, key, json_count(count));
}

json_t *json_histogram(const struct histogram *histogram)
{
	json_t *buckets = json_array();

	for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++)
		json_array_append_new(buckets, json_count(histogram->buckets[i]));
	return json_pack("{so so}", "total_ns", json_count(histogram->total_ns), "buckets",
	                 buckets);
}
