#include "util/text/units.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

struct unit {
	const char *name;
	uint64_t value;
};

#define SIZE_UNIT(letter, shift)                                                \
	{letter, UINT64_C(1) << (shift)}, {letter "B", UINT64_C(1) << (shift)}, \
	{                                                                       \
		letter "iB", UINT64_C(1) << (shift)                             \
	}

static int parse_with_unit(const char *text, const struct unit *units, uint64_t *result)
{
	uint64_t digits = 0, divisor = 1;
	bool fraction = false, overflow = false;

	if (!isdigit((unsigned char)*text))
		return -EINVAL;
	for (; isdigit((unsigned char)*text) || (*text == '.' && !fraction); text++) {
		if (*text == '.') {
			fraction = true;
			continue;
		}
		overflow |= __builtin_mul_overflow(digits, 10, &digits);
		overflow |= __builtin_add_overflow(digits, *text - '0', &digits);
		overflow |= fraction && __builtin_mul_overflow(divisor, 10, &divisor);
	}
	text += strspn(text, " \t");
	while (units->name && strcasecmp(text, units->name))
		units++;
	if (!units->name)
		return -EINVAL;
	if (overflow || __builtin_mul_overflow(digits, units->value, &digits) || digits % divisor)
		return -ERANGE;
	*result = digits / divisor;
	return 0;
}

int parse_count(const char *text, uint64_t *count)
{
	static const struct unit units[] = {{"", 1}, {0}};

	return strchr(text, '.') ? -EINVAL : parse_with_unit(text, units, count);
}

int parse_size(const char *text, uint64_t *bytes)
{
	static const struct unit units[] = {
		{"", 1},
		{"B", 1},
		SIZE_UNIT("K", 10),
		SIZE_UNIT("M", 20),
		SIZE_UNIT("G", 30),
		SIZE_UNIT("T", 40),
		{0},
	};

	return parse_with_unit(text, units, bytes);
}

int parse_time(const char *text, uint64_t *ms)
{
	static const struct unit units[] = {
		{"ms", 1},      {"", 1000},     {"s", 1000},     {"sec", 1000}, {"m", 60000},
		{"min", 60000}, {"h", 3600000}, {"d", 86400000}, {0},
	};

	return parse_with_unit(text, units, ms);
}

int parse_switch(const char *text, bool *on)
{
	static const char *const words[] = {"no", "yes", "false", "true", "off", "on", "0", "1"};

	for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
		if (!strcasecmp(text, words[i])) {
			*on = i % 2;
			return 0;
		}
	}
	return -EINVAL;
}

/* In the first unit that brings the number under 1000. */
static char *format_with_unit(double value, const struct unit *units, char text[UNITS_TEXT_MAX])
{
	while (units[1].name && value / (double)units->value >= 999.5)
		units++;
	value /= (double)units->value;

	int decimals = units->value == 1 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;

	snprintf(text, UNITS_TEXT_MAX, "%.*f%s", decimals, value, units->name);
	return text;
}

char *format_size(double bytes, char text[UNITS_TEXT_MAX])
{
	static const struct unit units[] = {
		{" B", 1},
		{" KiB", KIB},
		{" MiB", MIB},
		{" GiB", 1u << 30},
		{" TiB", UINT64_C(1) << 40},
		{" PiB", UINT64_C(1) << 50},
		{0},
	};

	return format_with_unit(bytes, units, text);
}

char *format_time(double us, char text[UNITS_TEXT_MAX])
{
	static const struct unit units[] = {
		{" us", 1},
		{" ms", 1000},
		{" s", 1000000},
		{" min", 60000000},
		{" h", 3600000000},
		{" d", 86400000000},
		{0},
	};

	return format_with_unit(us, units, text);
}

char *format_count(double count, char text[UNITS_TEXT_MAX])
{
	static const struct unit units[] = {
		{"", 1}, {"k", 1000}, {"M", 1000000}, {"G", 1000000000}, {0},
	};

	return format_with_unit(count, units, text);
}
