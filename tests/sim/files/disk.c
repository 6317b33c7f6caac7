#include <stdlib.h>
#include <sys/stat.h>

#include "sim/files/world.h"

/* Changes within one tick leave the same times. */
#define TICK_NS MS(4)

const char *const name_texts[NAME_COUNT] = {"a", "b", "d", "e", "l", "m"};

struct version *disk_current(unsigned ino)
{
	return &world.inodes[ino].versions[world.inodes[ino].version_count - 1];
}

static struct version *change(unsigned ino)
{
	struct inode *inode = &world.inodes[ino];
	unsigned count = inode->version_count++;

	if (count % 16 == 0)
		inode->versions = xrealloc(inode->versions, (count + 16) * sizeof(struct version));
	inode->versions[count] = count ? inode->versions[count - 1] : (struct version){0};
	inode->versions[count].from_ns = now_ns();
	inode->versions[count].is_truncated = false;
	inode->changed_ns = now_ns() / TICK_NS * TICK_NS;
	return &inode->versions[count];
}

static void place(struct version *listing, unsigned directory, enum name name, unsigned ino)
{
	listing->children[name] = (uint8_t)ino;
	if (!ino)
		return;
	world.inodes[ino].has_moved |= world.inodes[ino].parent != 0;
	world.inodes[ino].parent = directory;
	world.inodes[ino].name = name;
	change(ino);
}

static unsigned make(unsigned directory, enum name name, uint32_t type)
{
	unsigned ino = ++world.inode_count;

	world.inodes[ino] = (struct inode){.type = type, .nlink = 1};
	if (directory)
		place(change(directory), directory, name, ino);
	else
		change(ino);
	return ino;
}

unsigned disk_create(unsigned directory, enum name name)
{
	unsigned ino = world.inode_count + 1 < INODES_MAX ? make(directory, name, S_IFREG) : 0;

	trace("disk: %u/%s is made, as %u", directory, name_texts[name], ino);
	return ino;
}

void disk_init(void)
{
	make(0, 0, S_IFDIR);
	make(ROOT_INO, NAME_D, S_IFDIR);
	make(ROOT_INO, NAME_E, S_IFDIR);
	world.inodes[make(ROOT_INO, NAME_L, S_IFLNK)].target = NAME_D;
	world.inodes[make(ROOT_INO, NAME_M, S_IFLNK)].target = NAME_E;
	for (unsigned directory = ROOT_INO; directory < ROOT_INO + 3; directory++)
		disk_create(directory, NAME_A);
}

void disk_fini(void)
{
	for (unsigned ino = ROOT_INO; ino <= world.inode_count; ino++)
		free(world.inodes[ino].versions);
}

bool disk_was_current(unsigned ino, unsigned index, uint64_t since_ns)
{
	const struct inode *inode = &world.inodes[ino];

	return index + 1 == inode->version_count || inode->versions[index + 1].from_ns >= since_ns;
}

unsigned disk_directory_at(enum name directory)
{
	unsigned ino =
		directory == IN_ROOT ? ROOT_INO : disk_current(ROOT_INO)->children[directory];

	return S_ISLNK(world.inodes[ino].type) ? disk_directory_at(world.inodes[ino].target) : ino;
}

uint32_t disk_write(unsigned ino, uint32_t offset, uint8_t number, uint32_t length)
{
	if (offset + length > FILE_MAX)
		return 0;

	struct version *version = change(ino);

	trace("disk: %u gets write %u at %u+%u", ino, number, offset, length);
	memset(version->bytes + offset, number, length);
	version->size = MAX(version->size, offset + length);
	return length;
}

void disk_truncate(unsigned ino, uint32_t size)
{
	struct version *version = change(ino);

	trace("disk: %u is truncated to %u", ino, size);
	version->is_truncated = size != version->size;
	memset(version->bytes + size, 0, FILE_MAX - size);
	version->size = size;
}

static void remove_link(unsigned ino)
{
	if (!ino)
		return;
	world.inodes[ino].nlink = world.inodes[ino].parent = 0;
	world.inodes[ino].has_moved = true;
	change(ino);
}

void disk_unlink(unsigned directory, enum name name)
{
	trace("disk: %u/%s is removed", directory, name_texts[name]);
	remove_link(disk_current(directory)->children[name]);
	place(change(directory), directory, name, 0);
}

void disk_rename(unsigned directory, enum name from, enum name to, bool exchange)
{
	struct version *listing = change(directory);
	unsigned moved = listing->children[from], displaced = listing->children[to];

	trace("disk: %u/%s, which is %u, becomes %s", directory, name_texts[from], moved,
	      name_texts[to]);
	if (!exchange)
		remove_link(displaced);
	place(listing, directory, to, moved);
	place(listing, directory, from, exchange ? displaced : 0);
}
