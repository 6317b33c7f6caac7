/* What every file needs: assertions, arithmetic, allocation and error text. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "util/macros.h"

/* For our own bugs, and always on. Nothing from a peer, a disk or a config file may trip one. */
#define REQUIRE(condition)                            \
	(__builtin_expect(!!(condition), 1) ? (void)0 \
	                                    : require_failed(#condition, __FILE__, __LINE__))
_Noreturn void require_failed(const char *condition, const char *file, int line);

/* These abort when memory runs out: every queue is bounded, so that is not a state to work in. */
void *xmalloc(size_t size) __attribute__((malloc, returns_nonnull));
void *xcalloc(size_t count, size_t size) __attribute__((malloc, returns_nonnull));
void *xrealloc(void *memory, size_t size) __attribute__((returns_nonnull));
void *xmemdup(const void *memory, size_t size) __attribute__((returns_nonnull));
char *xstrdup(const char *text) __attribute__((returns_nonnull));
char *xasprintf(const char *format, ...) PRINTF_LIKE(1, 2) __attribute__((returns_nonnull));

/* One line for a person: the object, the cause and, where there is one, the cure. */
struct failure {
	char text[512];
};

void failure_set(struct failure *failure, const char *format, ...) PRINTF_LIKE(2, 3);

/* Fills in the failure and evaluates to `error`, so that a caller can `return fail(...)`. */
#define fail(failure, error, ...)                  \
	({                                         \
		int error_ = (error);              \
		failure_set(failure, __VA_ARGS__); \
		error_;                            \
	})

/* Thread-safe strerror, for an errno of either sign. */
const char *error_text(int error);

uint64_t monotonic_ns(void);
/* Unpredictable bytes from the kernel. */
void random_bytes(void *bytes, size_t size);
