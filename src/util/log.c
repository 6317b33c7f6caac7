#include "util/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <syslog.h>
#include <unistd.h>

static const char *log_program = "plaitfs";
static _Atomic enum log_level log_threshold = LOG_LEVEL_INFO;
static atomic_bool log_to_syslog;

void log_init(const char *program)
{
	log_program = program;
}

void log_set_level(enum log_level level)
{
	log_threshold = level;
}

void log_use_syslog(void)
{
	openlog(log_program, LOG_PID, LOG_DAEMON);
	log_to_syslog = true;
}

enum log_level log_get_level(void)
{
	return log_threshold;
}

bool log_uses_syslog(void)
{
	return log_to_syslog;
}

/* The length of the printable character at `text`, or 0. */
static size_t printable_length(const unsigned char *text)
{
	static const uint32_t lowest[] = {[2] = 0xa0, [3] = 0x800, [4] = 0x10000};

	if (text[0] < 0x80)
		return text[0] >= ' ' && text[0] != 0x7f;
	if (text[0] < 0xc0 || text[0] > 0xf4)
		return 0;

	size_t length = text[0] >= 0xf0 ? 4 : text[0] >= 0xe0 ? 3 : 2;
	uint32_t code = text[0] & (0x7fu >> length);

	for (size_t i = 1; i < length; i++) {
		if ((text[i] & 0xc0) != 0x80)
			return 0;
		code = code << 6 | (text[i] & 0x3f);
	}

	bool surrogate = code >= 0xd800 && code <= 0xdfff;
	bool reorders_text =
		(code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);

	return code < lowest[length] || code > 0x10ffff || surrogate || reorders_text ? 0 : length;
}

char *text_escape(char *out, size_t size, const char *text)
{
	size_t used = 0;

	for (const unsigned char *at = (const unsigned char *)text; *at;) {
		size_t length = printable_length(at);

		if (used + (length ? length : 4) >= size)
			break;
		if (length) {
			memcpy(out + used, at, length);
			used += length;
			at += length;
		} else {
			used += (size_t)snprintf(out + used, size - used, "\\x%02x", *at++);
		}
	}
	out[used] = '\0';
	return out;
}

void log_line(enum log_level level, const char *format, ...)
{
	static const int priorities[] = {LOG_ERR, LOG_WARNING, LOG_INFO, LOG_DEBUG};
	char raw[2048], safe[3072], line[3200];
	int saved_errno = errno;
	va_list arguments;

	if (level > log_threshold)
		return;
	va_start(arguments, format);
	vsnprintf(raw, sizeof(raw), format, arguments);
	va_end(arguments);
	text_escape(safe, sizeof(safe), raw);
	if (log_to_syslog) {
		syslog(priorities[level], "%s", safe);
	} else {
		/* One write, so that lines from several threads do not mix. */
		int length = snprintf(line, sizeof(line), "%.64s: %s\n", log_program, safe);

		(void)!write(STDERR_FILENO, line, (size_t)length);
	}
	errno = saved_errno;
}
