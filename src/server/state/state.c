#include "server/state/state.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "server/fs/fd.h"
#include "server/state/records.h"
#include "util/cursor.h"
#include "util/files.h"
#include "util/hash.h"

/* The identity file: magic, format version, server id, secret, and a checksum of those. */
#define IDENTITY "identity"
#define DRAFT "draft"
#define MAGIC "plaitfs"
#define FORMAT_VERSION 1
#define IDENTITY_SIZE (sizeof(MAGIC) + 4 + NET_ID_SIZE + KEY_SIZE + MAC_SIZE)
#define BOOT_ID_FILE "/proc/sys/kernel/random/boot_id"
/* A struct boot_record. */
#define BOOT "boot"

struct boot_record {
	struct net_id known;   /* to clients */
	struct net_id machine; /* while a server runs; zeros after a clean stop */
	/* Of the record's own file. A copy from a backup says nothing of what has happened since.
	 */
	uint64_t birth;
};

static uint64_t birth_of(int directory_fd, const char *name)
{
	struct statx stat = {0};

	statx(directory_fd, name, AT_EMPTY_PATH, STATX_INO | STATX_BTIME, &stat);
	return hash_number(stat.stx_ino) + (uint64_t)stat.stx_btime.tv_sec * NS_PER_S +
	       stat.stx_btime.tv_nsec;
}

/* Returns how much was read. */
static int read_small_file(int directory_fd, const char *name, void *bytes, size_t size)
{
	int fd = openat(directory_fd, name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

	if (fd < 0)
		return -errno;

	int length = checked(read(fd, bytes, size));

	close(fd);
	return length;
}

static void encode_identity(const struct state *state, uint8_t bytes[IDENTITY_SIZE])
{
	struct writer writer = writer_of(bytes, IDENTITY_SIZE);

	write_bytes(&writer, MAGIC, sizeof(MAGIC));
	write_u32(&writer, FORMAT_VERSION);
	write_bytes(&writer, &state->server, NET_ID_SIZE);
	write_bytes(&writer, &state->secret, KEY_SIZE);
	key_mac(&state->secret, bytes, writer.length, bytes + writer.length);
}

/* Before writing, it sets *birth, which may be among the bytes. */
static int replace_file(const struct state *state, const char *name, const void *bytes, size_t size,
                        uint64_t *birth)
{
	int directory = state->directory_fd;

	unlinkat(directory, DRAFT, 0);

	int fd = openat(directory, DRAFT, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

	if (fd < 0)
		return -errno;
	*birth = birth_of(fd, "");
	errno = ENOSPC; /* what a short write means */

	bool failed = write(fd, bytes, size) != (ssize_t)size || fsync(fd) ||
	              renameat(directory, DRAFT, directory, name) || fsync(directory);
	int error = failed ? -errno : 0;

	close(fd);
	return error;
}

static int create_identity(struct state *state)
{
	uint8_t bytes[IDENTITY_SIZE];

	random_bytes(&state->server, NET_ID_SIZE);
	random_bytes(&state->secret, KEY_SIZE);
	encode_identity(state, bytes);
	return replace_file(state, IDENTITY, bytes, sizeof(bytes), &(uint64_t){0});
}

static void load_boot(struct state *state)
{
	struct boot_record record;
	bool is_valid = read_small_file(state->directory_fd, BOOT, &record, sizeof(record)) ==
	                        sizeof(record) &&
	                record.birth == birth_of(state->directory_fd, BOOT);

	state->stopped_cleanly = is_valid && net_id_equal(&record.machine, &(struct net_id){0});
	state->boot = state->stopped_cleanly || (is_valid && net_id_equal(&record.machine,
	                                                                  &state->machine_boot))
	                      ? record.known
	                      : state->machine_boot;
}

static int record_boot(struct state *state, struct net_id machine)
{
	struct boot_record record = {state->boot, machine, 0};

	return replace_file(state, BOOT, &record, sizeof(record), &record.birth);
}

int state_note_running(struct state *state)
{
	if (!state->stopped_cleanly)
		return 0;
	state->stopped_cleanly = false;
	if (!net_id_equal(&state->boot, &state->machine_boot))
		return record_boot(state, state->machine_boot);
	/* This needs no room on the disk. */
	return unlinkat(state->directory_fd, BOOT, 0) || fsync(state->directory_fd) ? -errno : 0;
}

int state_note_clean_stop(struct state *state)
{
	return record_boot(state, (struct net_id){0});
}

int state_note_lost_writes(struct state *state)
{
	random_bytes(&state->boot, sizeof(state->boot));
	return record_boot(state, state->machine_boot);
}

static int load_identity(struct state *state, const char *path, struct failure *failure)
{
	uint8_t bytes[IDENTITY_SIZE + 1], expected[IDENTITY_SIZE];
	int length = read_small_file(state->directory_fd, IDENTITY, bytes, sizeof(bytes));

	if (length == -ENOENT && !(length = create_identity(state)))
		return 0;
	if (length < 0)
		return fail(failure, length, "%s/%s: %s", path, IDENTITY, error_text(length));

	struct reader reader = reader_of(bytes, (size_t)length);
	const void *magic = read_span(&reader, sizeof(MAGIC));
	uint32_t version = read_u32(&reader);

	if (magic && !memcmp(magic, MAGIC, sizeof(MAGIC)) && version > FORMAT_VERSION)
		return fail(failure, -EPROTO,
		            "%s/%s has format %u, and this plaitfsd knows only %u; upgrade it",
		            path, IDENTITY, version, FORMAT_VERSION);
	read_bytes(&reader, &state->server, NET_ID_SIZE);
	read_bytes(&reader, &state->secret, KEY_SIZE);
	encode_identity(state, expected);
	if (length != IDENTITY_SIZE || memcmp(bytes, expected, IDENTITY_SIZE))
		return fail(failure, -EBADMSG,
		            "%s/%s is damaged; restore it from a backup, or remove it and mount "
		            "every client again (no exported file depends on it)",
		            path, IDENTITY);
	return 0;
}

static int lock_directory(struct state *state, const char *path)
{
	int error = make_directories(path, 0700);

	if (error)
		return error;
	state->directory_fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (state->directory_fd < 0)
		return -errno;
	state->lock_fd = openat(state->directory_fd, "lock",
	                        O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
	return state->lock_fd < 0 ? -errno : checked(flock(state->lock_fd, LOCK_EX | LOCK_NB));
}

int state_open(struct state *state, const char *path, struct failure *failure)
{
	char boot[64] = "";

	*state = (struct state){.directory_fd = -1, .lock_fd = -1};

	int error = lock_directory(state, path);

	if (error == -EWOULDBLOCK)
		return fail(failure, error,
		            "state directory %s is in use by another plaitfsd; stop that one, or "
		            "give each server a state_dir of its own",
		            path);
	if (error)
		return fail(failure, error, "cannot use state directory %s: %s", path,
		            error_text(error));
	read_small_file(AT_FDCWD, BOOT_ID_FILE, boot, sizeof(boot) - 1);
	if (!id_parse(&state->machine_boot, boot))
		return fail(failure, -ENOENT, "cannot read %s; mount /proc", BOOT_ID_FILE);
	load_boot(state);
	return load_identity(state, path, failure);
}

void state_close(struct state *state)
{
	fd_close(state->lock_fd);
	fd_close(state->directory_fd);
	state->lock_fd = state->directory_fd = -1;
}
