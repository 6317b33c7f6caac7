/* read_files plain|ring DIR <NAMES: reads each file of 4 KiB, and prints how many in a second. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "lib/plaitfs.h"
#include "util/base.h"

#define DEPTH 64
#define SIZE 4096
#define ROOM ((size_t)2 * SIZE) /* so that the result shows the file's end */

static bool next_name(char name[256])
{
	return scanf("%255s", name) == 1;
}

static unsigned read_plainly(int directory)
{
	char name[256], data[ROOM];
	unsigned count = 0;

	for (; next_name(name); count++) {
		int fd = openat(directory, name, O_RDONLY);

		REQUIRE(read(fd, data, ROOM) == SIZE && !close(fd));
	}
	return count;
}

static unsigned read_through_ring(const char *path, int fd)
{
	struct plaitfs_done done[DEPTH];
	struct plaitfs_ring *ring;
	unsigned count = 0;
	char name[256];

	REQUIRE(!plaitfs_ring_new(path, DEPTH, DEPTH * ROOM, &ring));

	char *buffer = plaitfs_ring_buffer(ring);
	int directory = plaitfs_ring_attach(ring, fd);

	for (unsigned slot = 0; slot < DEPTH; slot++)
		done[slot] = (struct plaitfs_done){slot, SIZE};
	for (int ended = DEPTH; ended;
	     ended = plaitfs_ring_wait(ring, done, DEPTH, DEPTH / 4, -1)) {
		REQUIRE(ended > 0);
		for (int i = 0; i < ended; i++) {
			REQUIRE(done[i].result == SIZE);
			if (!next_name(name))
				continue;
			REQUIRE(!plaitfs_ring_read_file(ring, directory, name,
			                                buffer + done[i].tag * ROOM, ROOM,
			                                done[i].tag));
			count++;
		}
	}
	plaitfs_ring_free(ring);
	return count;
}

int main(int argc, char **argv)
{
	REQUIRE(argc == 3);

	uint64_t began_ns = monotonic_ns();
	int fd = open(argv[2], O_RDONLY | O_DIRECTORY);
	unsigned count =
		strcmp(argv[1], "ring") ? read_plainly(fd) : read_through_ring(argv[2], fd);

	printf("%f\n", (double)count * NS_PER_S / (double)(monotonic_ns() - began_ns));
	return 0;
}
