/* What docs/consistency.md promises, as checks against the disk's past. */
#include <sys/stat.h>

#include "sim/files/kernel.h"

#define NOTICE_NS MS(100)

#define versions_since(item, ino, since_ns)                                                     \
	for (const struct version *item = disk_current(ino); item;                              \
	     item = item > world.inodes[ino].versions && item->from_ns >= (since_ns) ? item - 1 \
	                                                                             : NULL)

#define own_writes(write, view)                                  \
	for (const struct write *write = &world.writes[1];       \
	     write <= &world.writes[world.write_count]; write++) \
		if (write->mount == (view).mount && write->ino == (view).ino)

/* What was done before this must show, with no open or lock. */
static uint64_t noticed_ns(unsigned ino, uint64_t began_ns)
{
	const struct inode *inode = &world.inodes[ino];
	bool in_trouble = world.trouble_from_ns && began_ns < world.trouble_until_ns;
	/* A short grant may be all that covers a file that has lost its name. */
	uint64_t lag_ns = NOTICE_NS +
	                  (S_ISREG(inode->type) && inode->has_moved ? MS(GRANT_SHORT_MS + 200) : 0);
	uint64_t from_ns = in_trouble ? MIN(began_ns, world.trouble_from_ns) : began_ns;

	world.checks++;
	return from_ns - MIN(from_ns, lag_ns);
}

static uint64_t fresh_ns(struct view view, uint64_t began_ns)
{
	const struct overlap *own = &world.kernels[view.mount]->truncations[view.ino];
	uint64_t noticed = noticed_ns(view.ino, began_ns), fresh = MAX(view.fresh_ns, noticed);

	/* The mount's own writes count from when they return. */
	own_writes(write, view) if (write->applied_ns &&
	                            (!write->returned_ns || write->returned_ns >= fresh)) fresh =
		MIN(fresh, write->applied_ns);
	/* A truncation sets the size whenever its thread wakes, so it overlaps what came until
	 * then. */
	if (own->running || own->ended_ns > fresh)
		return MAX(MIN(fresh, own->began_ns - MIN(own->began_ns, NOTICE_NS)),
		           MIN(noticed, own->began_ns));
	return fresh;
}

static bool was_truncated(unsigned ino, uint64_t since_ns)
{
	versions_since(version, ino, since_ns) if (version->is_truncated &&
	                                           version->from_ns >= since_ns) return true;
	return false;
}

/* After another machine has shortened an open file, the kernel keeps the old size if its question
 * about the new one crosses an invalidation or a write. */
static bool may_keep_old_size(struct view view, uint64_t began_ns)
{
	const struct kernel_inode *inode = &world.kernels[view.mount]->inodes[view.ino];
	bool crossed = inode->invalidated_ns >= began_ns || inode->size_is_unstable ||
	               world.kernels[view.mount]->truncations[view.ino].ended_ns >= began_ns;
	/* Straight after an open or a lock, only something new may be what it crosses. */
	bool is_excused =
		now_ns() >= view.fresh_ns + WAKE_NS ||
		disk_current(view.ino)->from_ns >= view.fresh_ns || inode->size_is_unstable ||
		world.kernels[view.mount]->truncations[view.ino].ended_ns + NOTICE_NS > began_ns ||
		inode->locked_ns > MAX(view.fresh_ns, began_ns) ||
		began_ns < world.trouble_until_ns;

	return view.fresh_ns && was_truncated(view.ino, 0) && crossed && is_excused;
}

static bool has_returned(const struct write *write, uint64_t by_ns)
{
	/* A holder that lost its lock has lost its pending writes too, and is told so. */
	return write->returned_ns && write->returned_ns <= by_ns &&
	       (write->applied_ns || !world.trouble_from_ns);
}

static bool byte_is_allowed(struct view view, uint64_t began_ns, uint64_t since_ns, uint32_t at,
                            uint8_t byte)
{
	bool is_own_hole = false, is_pending = false;

	own_writes(write, view)
	{
		bool covers = write->offset <= at && at < write->offset + write->length;

		if (covers && byte == write - world.writes && !write->applied_ns)
			return true;
		is_own_hole |=
			at < write->offset && (!write->applied_ns || write->applied_ns >= since_ns);
	}
	/* A read that overlaps a truncation may see zeros in place of what was cut. */
	if (!byte && !world.is_log &&
	    (is_own_hole || may_keep_old_size(view, began_ns) ||
	     was_truncated(view.ino, since_ns - MIN(since_ns, NOTICE_NS))))
		return true;
	own_writes(write, view)
	{
		if (write->offset <= at && at < write->offset + write->length &&
		    has_returned(write, began_ns)) {
			is_pending |= !write->applied_ns;
			since_ns = MAX(since_ns, write->applied_ns + 1);
		}
	}
	versions_since(version, view.ino, since_ns) if (!is_pending && at < version->size &&
	                                                version->bytes[at] == byte) return true;
	return false;
}

void check_bytes(struct view view, uint64_t began_ns, uint32_t offset, const uint8_t *bytes,
                 uint32_t length)
{
	uint64_t since_ns = fresh_ns(view, began_ns);

	for (uint32_t i = 0; i < length; i++)
		if (!i || i + 1 == length || bytes[i] != bytes[i - 1] || bytes[i] != bytes[i + 1] ||
		    i % 4 == 0)
			INSIST(byte_is_allowed(view, began_ns, since_ns, offset + i, bytes[i]),
			       "mount %u read %u at %u of file %u", view.mount, bytes[i],
			       offset + i, view.ino);
}

void check_size(struct view view, uint64_t began_ns, uint64_t size, bool at_most)
{
	uint64_t since_ns = fresh_ns(view, began_ns), least = UINT64_MAX, most = 0, appended = 0;
	const struct overlap *own = &world.kernels[view.mount]->truncations[view.ino];
	bool has_shrunk =
		was_truncated(view.ino, since_ns) || own->running || own->ended_ns > since_ns;

	versions_since(version, view.ino, since_ns)
	{
		least = MIN(least, version->size);
		most = MAX(most, version->size);
	}
	own_writes(write, view)
	{
		if (write->applied_ns && write->applied_ns < since_ns && write->returned_ns &&
		    write->returned_ns < since_ns)
			continue;
		if (write->appends)
			appended += write->length;
		else
			most = MAX(most, write->offset + write->length);
		if (!write->appends && !has_shrunk && has_returned(write, began_ns) &&
		    (!write->applied_ns || write->applied_ns >= since_ns))
			least = MAX(least, write->offset + write->length);
	}

	/* The kernel adds the mount's own appends to the old size. */
	if (may_keep_old_size(view, began_ns)) {
		versions_since(version, view.ino, 1) most = MAX(most, version->size);
		appended = 0;
		own_writes(write, view) appended += write->appends ? write->length : 0;
	}
	INSIST(size >= least && (at_most || size <= most + appended),
	       "mount %u found file %u to end at %llu, not from %llu to %llu", view.mount, view.ino,
	       (unsigned long long)size, (unsigned long long)least, (unsigned long long)most);
}

void check_version(unsigned ino, uint64_t began_ns, uint64_t index)
{
	INSIST(disk_was_current(ino, (unsigned)index, noticed_ns(ino, began_ns)),
	       "the attributes of %u are old", ino);
}

void check_listing(unsigned ino, uint64_t began_ns, unsigned names)
{
	uint64_t since_ns = noticed_ns(ino, began_ns);
	bool matches = false;

	versions_since(version, ino, since_ns)
	{
		unsigned had = 0;

		for (enum name name = NAME_A; name < NAME_COUNT; name++)
			had |= version->children[name] ? BIT(name) : 0;
		matches |= had == names;
	}
	INSIST(matches, "the listing of %u is old", ino);
}

/* Each step of a walk may see a different moment. */
static bool could_be_directory(enum name name, uint64_t since_ns, unsigned ino)
{
	if (name == IN_ROOT)
		return ino == ROOT_INO;
	versions_since(root, ROOT_INO, since_ns)
	{
		const struct inode *child = &world.inodes[root->children[name]];

		if (S_ISLNK(child->type) ? could_be_directory(child->target, since_ns, ino)
		                         : root->children[name] == ino)
			return true;
	}
	return false;
}

static bool could_be_file(struct path path, uint64_t since_ns, unsigned ino)
{
	for (unsigned directory = ROOT_INO; directory < ROOT_INO + 3; directory++)
		if (could_be_directory(path.directory, since_ns, directory))
			versions_since(version, directory,
			               since_ns) if (version->children[path.name] ==
			                             ino) return true;
	return false;
}

void check_file(struct path path, uint64_t began_ns, bool is_checked, unsigned ino)
{
	uint64_t since_ns = noticed_ns(ROOT_INO, began_ns);

	INSIST(could_be_file(path, is_checked ? began_ns : since_ns, ino), "a path led to file %u",
	       ino);
}

void check_directory(struct path path, uint64_t began_ns, bool is_checked, unsigned ino)
{
	uint64_t since_ns = noticed_ns(ROOT_INO, began_ns);

	INSIST(could_be_directory(path.directory, is_checked ? began_ns : since_ns, ino),
	       "a path led to directory %u", ino);
}

static bool names_changed(uint64_t since_ns)
{
	if (world.overflow_ns >= since_ns)
		return true;
	for (unsigned directory = ROOT_INO; directory < ROOT_INO + 3; directory++)
		if (disk_current(directory)->from_ns >= since_ns)
			return true;
	return false;
}

/* Once a name has been missing, a second try can look like a new call, which is checked. */
static bool came_and_went(struct path path, uint64_t since_ns, bool is_rename)
{
	struct path target = {path.directory, path.name == NAME_A ? NAME_B : NAME_A};

	since_ns -= WAKE_NS;
	return names_changed(since_ns) && (could_be_file(path, since_ns, 0) ||
	                                   (is_rename && could_be_file(target, since_ns, 0)));
}

void check_error(struct path path, uint64_t began_ns, bool is_anonymous, bool has_lost_track,
                 bool is_rename, int error)
{
	bool in_trouble = world.trouble_from_ns && began_ns < world.trouble_until_ns;

	if (error == -ENOENT)
		check_file(path, began_ns, path.directory == IN_ROOT, 0);
	else if (error == -ESTALE)
		INSIST(is_anonymous ? names_changed(began_ns - NOTICE_NS) || in_trouble ||
		                              !world.features
		                    : has_lost_track || came_and_went(path, began_ns, is_rename),
		       "ESTALE for a thread %s an id", is_anonymous ? "without" : "with");
	else
		INSIST(error == -EFBIG || error == -ENOSPC ||
		               (error == -EIO && world.trouble_from_ns),
		       "error %d", error);
}
