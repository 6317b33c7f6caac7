#include "util/archive.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAGIC "plaitfs state"
#define BUFFER_SIZE (256 * KIB)
#define NUMBER_MAX 10u
#define LONG_PAST_NS (10 * NS_PER_S)

bool archive_expect(struct archive *archive, bool condition)
{
	if (!condition && !archive->error)
		archive->error = -EBADMSG;
	return !archive->error;
}

static void flush(struct archive *archive)
{
	for (uint8_t *at = archive->start; at < archive->at && !archive->error;) {
		ssize_t written = write(archive->fd, at, (size_t)(archive->at - at));

		archive->error = written < 0 ? -errno : 0;
		at += MAX(written, 0);
	}
	archive->at = archive->start;
}

void archive_put(struct archive *archive, uint64_t number)
{
	if (archive->end - archive->at < NUMBER_MAX)
		flush(archive);

	uint8_t *at = archive->at;

	for (; number >= 0x80; number >>= 7)
		*at++ = (uint8_t)number | 0x80;
	*at++ = (uint8_t)number;
	archive->at = at;
}

uint64_t archive_get(struct archive *archive)
{
	uint8_t *at = archive->at;
	uint64_t number = 0;

	for (unsigned shift = 0; shift < 64 && at < archive->end && !archive->error; shift += 7) {
		number |= (uint64_t)(*at & 0x7f) << shift;
		if (*at++ < 0x80) {
			archive->at = at;
			return number;
		}
	}
	archive_expect(archive, false);
	return 0;
}

size_t archive_count(struct archive *archive, size_t count)
{
	ARCHIVE(archive, count);
	return archive_expect(archive,
	                      !archive->is_loading || count <= (size_t)(archive->end - archive->at))
	               ? count
	               : 0;
}

void archive_bytes(struct archive *archive, void *bytes, size_t length)
{
	for (uint8_t *at = bytes; length;) {
		if (!archive->is_loading && archive->at == archive->end)
			flush(archive);

		size_t part = MIN(length, (size_t)(archive->end - archive->at));

		if (!archive_expect(archive, part)) {
			if (archive->is_loading)
				memset(at, 0, length);
			return;
		}
		memcpy(archive->is_loading ? at : archive->at,
		       archive->is_loading ? archive->at : at, part);
		archive->at += part;
		at += part;
		length -= part;
	}
}

void archive_text(struct archive *archive, char *text, size_t size)
{
	size_t length = archive_count(archive, archive->is_loading ? 0 : strlen(text));

	length = archive_expect(archive, length < size) ? length : 0;
	archive_bytes(archive, text, length);
	if (archive->is_loading)
		text[length] = '\0';
}

void archive_string(struct archive *archive, const char **text)
{
	size_t length = archive_count(archive, archive->is_loading ? 0 : strlen(*text));

	if (archive->is_loading)
		*text = xcalloc(1, length + 1);
	archive_bytes(archive, (void *)*text, length);
}

void archive_time(struct archive *archive, uint64_t *time_ns)
{
	uint64_t base_ns = archive->saved_ns - MIN(archive->saved_ns, LONG_PAST_NS);

	if (!archive->is_loading) {
		archive_put(archive,
		            *time_ns <= base_ns ? 0 : (*time_ns - base_ns - 1) / NS_PER_MS + 1);
		return;
	}

	uint64_t ms = archive_get(archive);

	*time_ns = ms ? base_ns + MIN(ms, (UINT64_MAX - base_ns) / NS_PER_MS) * NS_PER_MS : 0;
}

void archive_address(struct archive *archive, union address *address)
{
	archive_bytes(archive, address, sizeof(address->v6));
}

void archive_descriptor(struct archive *archive, int *fd)
{
	ARCHIVE(archive, *fd);
	archive->descriptors =
		xrealloc(archive->descriptors, (archive->descriptor_count + 1) * sizeof(int));
	archive->descriptors[archive->descriptor_count++] = *fd;
}

static void serialize_header(struct archive *archive)
{
	char magic[] = MAGIC;

	archive_bytes(archive, magic, sizeof(magic));
	archive_expect(archive, !memcmp(magic, MAGIC, sizeof(magic)));
	ARCHIVE(archive, archive->version);
	ARCHIVE(archive, archive->saved_ns);
}

int archive_create(struct archive *archive)
{
	*archive = (struct archive){.version = ARCHIVE_VERSION,
	                            .saved_ns = monotonic_ns(),
	                            .fd = memfd_create("plaitfs-state", MFD_CLOEXEC)};
	if (archive->fd < 0)
		return -errno;
	archive->descriptors = xmemdup(&archive->fd, sizeof(int));
	archive->descriptor_count = 1;
	archive->start = archive->at = xmalloc(BUFFER_SIZE);
	archive->end = archive->start + BUFFER_SIZE;
	serialize_header(archive);
	return 0;
}

int archive_finish(struct archive *archive)
{
	flush(archive);
	return archive->error;
}

int archive_open(struct archive *archive, int fd, struct failure *failure)
{
	struct stat file;

	*archive = (struct archive){.is_loading = true, .fd = fd};

	void *bytes = fstat(fd, &file) ? MAP_FAILED
	                               : mmap(NULL, (size_t)file.st_size, PROT_READ,
	                                      MAP_SHARED | MAP_POPULATE, fd, 0);

	if (bytes == MAP_FAILED)
		return fail(failure, -errno, "cannot map the state: %s", error_text(errno));
	archive->start = archive->at = bytes;
	archive->end = archive->start + file.st_size;
	serialize_header(archive);
	if (archive->error)
		return fail(failure, archive->error, "that is not a mount's state");
	if (archive->version > ARCHIVE_VERSION)
		return fail(failure, -EPROTO, "the state has version %u, and it reads up to %u",
		            archive->version, ARCHIVE_VERSION);
	if (archive->version < ARCHIVE_VERSION_OLDEST)
		return fail(failure, -EPROTO,
		            "the mount is too old: unmount it and mount it again");
	return 0;
}

void archive_close(struct archive *archive)
{
	if (archive->start && archive->is_loading) {
		munmap(archive->start, (size_t)(archive->end - archive->start));
	} else if (archive->start) {
		explicit_bzero(archive->start, BUFFER_SIZE); /* It has held the key. */
		free(archive->start);
	}
	if (archive->fd >= 0)
		close(archive->fd);
	free(archive->descriptors);
}
