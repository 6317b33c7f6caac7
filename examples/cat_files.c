/* Print files of up to 1 MiB, with all of their reads in flight at once.
 *
 *     cc cat_files.c $(pkg-config --cflags --libs plaitfs) && ./a.out DIR NAME...
 */
#include <errno.h>
#include <fcntl.h>
#include <plaitfs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FILES_MAX 64
#define ROOM ((size_t)1 << 20)

static int checked(long long result, const char *what)
{
	if (result < 0) {
		fprintf(stderr, "%s: %s\n", what, strerror((int)-result));
		exit(1);
	}
	return (int)result;
}

int main(int argc, char **argv)
{
	struct plaitfs_done done[FILES_MAX];
	int64_t results[FILES_MAX] = {0};
	unsigned count = (unsigned)argc - 2;
	struct plaitfs_ring *ring;

	if (argc < 3 || count > FILES_MAX)
		checked(-EINVAL, "give a directory, and from 1 to 64 names");
	checked(plaitfs_ring_new(argv[1], count, count * ROOM, &ring), argv[1]);

	int fd = open(argv[1], O_RDONLY | O_DIRECTORY);
	int directory = checked(fd < 0 ? -errno : plaitfs_ring_attach(ring, fd), argv[1]);
	char *buffer = plaitfs_ring_buffer(ring);

	for (unsigned i = 0; i < count; i++)
		checked(plaitfs_ring_read_file(ring, directory, argv[2 + i], buffer + i * ROOM,
		                               ROOM, i),
		        argv[2 + i]);
	/* Results come in any order, each with the tag of its call. */
	for (unsigned left = count; left;)
		for (int i = checked(plaitfs_ring_wait(ring, done, left, left, -1), "wait"); i--;
		     left--)
			results[done[i].tag] = done[i].result;
	for (unsigned i = 0; i < count; i++)
		fwrite(buffer + i * ROOM, 1,
		       (size_t)checked(results[i] == ROOM ? -EFBIG : results[i], argv[2 + i]),
		       stdout);
	plaitfs_ring_free(ring);
	return 0;
}
