/* One line for each event, to stderr or syslog, from any thread. */
#pragma once

#include <stdbool.h>

#include "util/macros.h"

enum log_level {
	LOG_LEVEL_ERROR,
	LOG_LEVEL_WARNING,
	LOG_LEVEL_INFO,
	LOG_LEVEL_DEBUG
};

/* Lines start with "program: ". Call before starting threads. */
void log_init(const char *program);
/* Lines less urgent than this are dropped. The default is LOG_LEVEL_INFO. */
void log_set_level(enum log_level level);
void log_use_syslog(void);
enum log_level log_get_level(void);
bool log_uses_syslog(void);

/* The line passes through text_escape(), so a file name or a peer's words may go in as they are. */
void log_line(enum log_level level, const char *format, ...) PRINTF_LIKE(2, 3);
#define log_error(...) log_line(LOG_LEVEL_ERROR, __VA_ARGS__)
#define log_warning(...) log_line(LOG_LEVEL_WARNING, __VA_ARGS__)
#define log_info(...) log_line(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_debug(...) log_line(LOG_LEVEL_DEBUG, __VA_ARGS__)

/* Copies `text`, writing as \xNN each byte that is not part of a printable UTF-8 character. The
 * result is safe for a terminal and for JSON, and is cut to fit `size`. Returns `out`. */
char *text_escape(char *out, size_t size, const char *text);
