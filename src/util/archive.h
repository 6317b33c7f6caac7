/* The state that a mount hands to the program that replaces it: see docs/upgrade-format.md.
 *
 * One function both saves and loads each thing, so the two cannot disagree. After an error, saving
 * does nothing and loading gives zeros, so a caller need check only before it relies on a value. */
#pragma once

#include "util/address/address.h"

#define ARCHIVE_VERSION 3u
#define ARCHIVE_VERSION_OLDEST 2u /* that of the release before */

struct archive {
	bool is_loading;
	int error;
	unsigned version;
	uint64_t saved_ns;
	int fd;
	uint8_t *start, *at, *end;
	/* Those that the state names, itself included, which the next program must inherit. */
	int *descriptors;
	size_t descriptor_count;
};

/* Call archive_close() after an error too. */
int archive_create(struct archive *archive);
/* After saving. */
int archive_finish(struct archive *archive);
/* Takes the descriptor. */
int archive_open(struct archive *archive, int fd, struct failure *failure);
void archive_close(struct archive *archive);

void archive_put(struct archive *archive, uint64_t number);
uint64_t archive_get(struct archive *archive);
/* For an integer, a flag or an enum. */
#define ARCHIVE(archive, field)                                         \
	((archive)->is_loading ? (void)((field) = archive_get(archive)) \
	                       : archive_put(archive, (uint64_t)(field)))

/* Fails the archive unless the condition holds. Returns whether all is still well. */
bool archive_expect(struct archive *archive, bool condition);
/* How many items follow. */
size_t archive_count(struct archive *archive, size_t count);
void archive_bytes(struct archive *archive, void *bytes, size_t length);
void archive_text(struct archive *archive, char *text, size_t size);
/* Loading allocates it. */
void archive_string(struct archive *archive, const char **text);
/* A moment on the monotonic clock, to the next millisecond. One that is long past becomes 0. */
void archive_time(struct archive *archive, uint64_t *time_ns);
void archive_address(struct archive *archive, union address *address);
void archive_descriptor(struct archive *archive, int *fd);
