#include "util/base.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>

#include "util/log.h"

void require_failed(const char *condition, const char *file, int line)
{
	log_error("%s:%d: internal error: %s does not hold", file, line, condition);
	abort();
}

static void *allocated(void *memory)
{
	if (!memory) {
		log_error("out of memory");
		abort();
	}
	return memory;
}

void *xmalloc(size_t size)
{
	return allocated(malloc(MAX(size, 1)));
}

void *xcalloc(size_t count, size_t size)
{
	return allocated(calloc(MAX(count, 1), MAX(size, 1)));
}

void *xrealloc(void *memory, size_t size)
{
	return allocated(realloc(memory, MAX(size, 1)));
}

void *xmemdup(const void *memory, size_t size)
{
	void *copy = xmalloc(size);

	return size ? memcpy(copy, memory, size) : copy;
}

char *xasprintf(const char *format, ...)
{
	va_list arguments;
	char *text;

	va_start(arguments, format);
	int length = vasprintf(&text, format, arguments);

	va_end(arguments);
	REQUIRE(length >= 0);
	return text;
}

char *xstrdup(const char *text)
{
	return xmemdup(text, strlen(text) + 1);
}

void failure_set(struct failure *failure, const char *format, ...)
{
	struct failure fresh; /* The arguments may point into the old text. */
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(fresh.text, sizeof(fresh.text), format, arguments);
	va_end(arguments);
	*failure = fresh;
}

const char *error_text(int error)
{
	const char *text = strerrordesc_np(abs(error));

	return text ? text : "Unknown error";
}

uint64_t monotonic_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

void random_bytes(void *bytes, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t got = getrandom((char *)bytes + done, size - done, 0);

		REQUIRE(got > 0 || errno == EINTR);
		done += (size_t)MAX(got, 0);
	}
}
