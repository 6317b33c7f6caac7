#include "util/key/keyfile.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/files.h"

#define KEY_DIGITS (2 * KEY_SIZE)
#define BLANKS " \t\r\n"
#define SHELL_SAFE "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-"

static unsigned digit_value(char digit)
{
	return (unsigned)(digit <= '9' ? digit - '0' : tolower(digit) - 'a' + 10);
}

bool key_from_text(struct key *key, const char *text, size_t length)
{
	const char *digits = text + (strncmp(text, "\xef\xbb\xbf", 3) ? 0 : 3);

	digits += strspn(digits, BLANKS);
	if (strspn(digits, "0123456789abcdefABCDEF") != KEY_DIGITS ||
	    digits + KEY_DIGITS + strspn(digits + KEY_DIGITS, BLANKS) != text + length)
		return false;
	for (size_t i = 0; i < KEY_SIZE; i++, digits += 2)
		key->bytes[i] = (uint8_t)(digit_value(digits[0]) << 4 | digit_value(digits[1]));
	return true;
}

static int read_key(int fd, const char *path, struct key *key, struct failure *failure)
{
	const char *quote = path[strspn(path, SHELL_SAFE)] ? "'" : "";
	struct stat status;
	size_t length = 0;
	char *text = NULL;

	if (fstat(fd, &status) || !S_ISREG(status.st_mode))
		return fail(failure, -EINVAL, "the key file %s is not a regular file", path);
	if (status.st_mode & 066)
		return fail(failure, -EPERM, "others can %s the key file %s; run: chmod 600 %s%s%s",
		            status.st_mode & 044 ? "read" : "change", path, quote, path, quote);

	int error = read_whole(fd, KIB, &text, &length);

	if (error && error != -EFBIG)
		return fail(failure, error, "cannot read the key file %s: %s", path,
		            error_text(error));
	if (error || !key_from_text(key, text, length))
		error = fail(failure, -EINVAL,
		             "%s is not a key, which is %d hexadecimal digits; "
		             "plaitfs keygen makes one",
		             path, KEY_DIGITS);
	if (text)
		explicit_bzero(text, length);
	free(text);
	return error;
}

int keyfile_read(const char *path, struct key *key, struct failure *failure)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);

	if (fd < 0)
		return fail(failure, -errno, "cannot read the key file %s: %s", path,
		            error_text(errno));

	int error = read_key(fd, path, key, failure);

	close(fd);
	return error;
}

static int write_new_key(int fd)
{
	char text[KEY_DIGITS + 2];
	struct key key;

	random_bytes(&key, sizeof(key));
	for (size_t i = 0; i < KEY_SIZE; i++)
		snprintf(text + 2 * i, 4, "%02x\n", key.bytes[i]);

	ssize_t written = write(fd, text, KEY_DIGITS + 1);
	int error = written < 0 ? -errno : written <= KEY_DIGITS ? -ENOSPC : 0;

	explicit_bzero(text, sizeof(text));
	explicit_bzero(&key, sizeof(key));
	return error ? error : fchmod(fd, 0600) || fsync(fd) ? -errno : 0;
}

static int publish_new_key(const char *path, const char *directory)
{
	char *temporary = xasprintf("%s/.plaitfs-key.XXXXXX", directory);
	int fd = mkostemp(temporary, O_CLOEXEC);
	int error = fd < 0 ? -errno : write_new_key(fd);

	/* Some file systems have no links, and others no RENAME_NOREPLACE. */
	if (!error && link(temporary, path) &&
	    (errno == EEXIST || renameat2(AT_FDCWD, temporary, AT_FDCWD, path, RENAME_NOREPLACE)))
		error = -errno;
	if (fd >= 0) {
		unlink(temporary);
		close(fd);
	}
	free(temporary);
	if (!error && (fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) >= 0) {
		fsync(fd);
		close(fd);
	}
	return error;
}

int keyfile_create(const char *path, struct failure *failure)
{
	char *whole = path_absolute(NULL, path), *directory = path_parent(whole);
	int error = make_directories(directory, 0755);

	error = error ? error : publish_new_key(whole, directory);
	free(directory);
	free(whole);
	if (error == -EEXIST)
		return fail(failure, error, "%s exists, and a key is never overwritten", path);
	if (error)
		return fail(failure, error, "cannot create the key file %s: %s", path,
		            error_text(error));
	return 0;
}

char *keyfile_default_path(void)
{
	return path_of_own_config("key");
}
