/* The kernel's path walks, and the system calls that make one. */
#include <linux/fs.h>
#include <sys/stat.h>

#include "client/ops/names.h"
#include "client/ops/open.h"
#include "sim/files/kernel.h"

/* A call that is told ESTALE is made once more, with no name taken from the cache. */
struct walk {
	struct thread *thread;
	struct kernel *kernel;
	bool is_second_try;
	struct kernel_inode *directory, *inode;
};

static struct dentry *add_dentry(struct walk *walk, enum name name, struct kernel_inode *inode,
                                 uint32_t grant_ms)
{
	struct dentry *dentry = xcalloc(1, sizeof(*dentry));
	struct dentry **siblings = walk->directory->children;

	/* A directory has one name. */
	for (enum name other = NAME_A; other < NAME_COUNT && S_ISDIR(inode->node->type); other++)
		if (siblings[other] && siblings[other]->inode == inode)
			siblings[other] = NULL;
	*dentry = (struct dentry){.inode = inode, .valid_until_ns = now_ns() + MS(grant_ms)};
	list_append(&walk->kernel->dentries, &dentry->link);
	walk->directory->missing_until_ns[name] = 0;
	return siblings[name] = dentry;
}

static int ask_for_name(struct walk *walk, enum name name, struct answer *answer)
{
	client_lookup(kernel_call(walk->thread, answer), walk->directory->node, name_texts[name]);
	kernel_await(answer);
	trace("thread %u of mount %u: %u/%s is %d, for %u ms", (unsigned)walk->thread->owner,
	      walk->kernel->index, walk->directory->ino, name_texts[name],
	      answer->error ? answer->error : (int)answer->found->ino,
	      answer->reply.entry.name_grant_ms);
	return answer->error;
}

/* Returns whether the cached name holds. It takes no lock. */
static bool revalidate(struct walk *walk, enum name name, bool must_ask)
{
	struct dentry *dentry = walk->directory->children[name];
	uint64_t version = walk->kernel->attribute_version;
	struct answer answer = {0};

	if (!dentry)
		return false;
	walk->inode = dentry->inode;
	if (dentry->valid_until_ns > now_ns() && !must_ask && !walk->is_second_try)
		return true;
	if (!ask_for_name(walk, name, &answer) && answer.found == dentry->inode->node) {
		kernel_get_inode(walk->kernel, answer.found, &answer.reply.entry.attributes,
		                 version);
		dentry->valid_until_ns = now_ns() + MS(answer.reply.entry.name_grant_ms);
		return true;
	}
	if (!answer.error)
		client_forget(walk->kernel->client, answer.found->id, 1);
	/* It may have been renamed meanwhile. */
	for (enum name other = NAME_A; other < NAME_COUNT; other++)
		if (walk->directory->children[other] == dentry)
			walk->directory->children[other] = NULL;
	return false;
}

static bool is_known_to_be_missing(const struct walk *walk, enum name name)
{
	return !walk->is_second_try && walk->directory->missing_until_ns[name] > now_ns();
}

/* With the directory locked. */
static int look_up_locked(struct walk *walk, enum name name, bool must_ask)
{
	struct answer answer = {0};

	while (walk->directory->children[name])
		if (revalidate(walk, name, must_ask))
			return 0;

	if (!must_ask && is_known_to_be_missing(walk, name))
		return -ENOENT;

	uint64_t version = walk->kernel->attribute_version;

	walk->directory->missing_until_ns[name] = 0;
	if (ask_for_name(walk, name, &answer) == -ENOENT)
		walk->directory->missing_until_ns[name] =
			now_ns() + MS(answer.reply.entry.name_grant_ms);
	if (answer.error)
		return answer.error;
	walk->inode = kernel_get_inode(walk->kernel, answer.found, &answer.reply.entry.attributes,
	                               version);
	add_dentry(walk, name, walk->inode, answer.reply.entry.name_grant_ms);
	return 0;
}

static int look_up(struct walk *walk, enum name name)
{
	if (revalidate(walk, name, false))
		return 0;
	if (is_known_to_be_missing(walk, name))
		return -ENOENT;
	kernel_lock(&walk->directory->is_locked);

	int error = look_up_locked(walk, name, false);

	kernel_unlock(&walk->directory->is_locked);
	return error;
}

static int enter(struct walk *walk, enum name name)
{
	walk->directory = &walk->kernel->inodes[ROOT_INO];

	int error = kernel_getattr(walk->thread, walk->directory, false, NULL);

	if (error || name == IN_ROOT || (error = look_up(walk, name)))
		return error;
	if (S_ISLNK(walk->inode->node->type))
		return enter(walk, world.inodes[walk->inode->ino].target);
	walk->directory = walk->inode;
	return kernel_getattr(walk->thread, walk->directory, false, NULL);
}

static int resolve(struct walk *walk, struct path path)
{
	int error = enter(walk, path.directory);

	return error ? error : look_up(walk, path.name);
}

int sys_stat(struct thread *thread, struct path path, struct attributes *attributes)
{
	struct walk walk = {thread, .kernel = thread->kernel};
	int error = resolve(&walk, path);

	error = error ? error : kernel_getattr(thread, walk.inode, true, attributes);
	return error ? error : (int)walk.inode->ino;
}

static int finish_open(struct walk *walk, uint32_t flags, const struct answer *answer,
                       struct descriptor *fd)
{
	struct kernel_inode *inode = walk->inode;

	*fd = (struct descriptor){
		.inode = inode, .file = answer->opened, .appends = flags & OPEN_APPEND};
	inode->opens++;
	if (flags & OPEN_TRUNCATE) {
		inode->attribute_version = ++walk->kernel->attribute_version;
		inode->size = 0;
		inode->size_is_invalid = true;
	}
	if ((flags & OPEN_TRUNCATE) || !answer->keep_pages)
		pages_drop(inode, ALL_BYTES);
	return (int)inode->ino;
}

static void note_change(struct kernel_inode *directory)
{
	directory->all_is_invalid = true;
	directory->changes++;
}

static int create(struct walk *walk, enum name name, uint32_t flags, struct descriptor *fd)
{
	struct answer answer = {0};

	client_create(kernel_call(walk->thread, &answer), walk->directory->node, name_texts[name],
	              flags, 0, 0);
	if (kernel_await(&answer))
		return answer.error;
	walk->inode =
		kernel_get_inode(walk->kernel, answer.found, &answer.reply.entry.attributes, 0);
	add_dentry(walk, name, walk->inode, answer.reply.entry.name_grant_ms);
	note_change(walk->directory);
	overlap_begin(&walk->kernel->truncations[walk->inode->ino]);
	overlap_end(&walk->kernel->truncations[walk->inode->ino]);
	return finish_open(walk, flags, &answer, fd);
}

static int try_open(struct walk *walk, struct path path, uint32_t flags, bool creates,
                    struct descriptor *fd)
{
	struct answer answer = {0};
	int result = enter(walk, path.directory);

	if (!result && !revalidate(walk, path.name, false)) {
		kernel_lock(&walk->directory->is_locked);
		result = look_up_locked(walk, path.name, false);
		if (result == -ENOENT && creates)
			result = create(walk, path.name, flags, fd);
		kernel_unlock(&walk->directory->is_locked);
	}
	if (result || (result = kernel_getattr(walk->thread, walk->inode, false, NULL)))
		return result;
	if (flags & OPEN_TRUNCATE)
		overlap_begin(&walk->kernel->truncations[walk->inode->ino]);
	client_open(kernel_call(walk->thread, &answer), walk->inode->node, flags | OPEN_CONTENTS);
	result = kernel_await(&answer) ? answer.error : finish_open(walk, flags, &answer, fd);
	trace("thread %u of mount %u: opening %u gives %d", (unsigned)walk->thread->owner,
	      walk->kernel->index, walk->inode->ino, result);
	/* The VFS truncates once more, with no request, when any write has ended. */
	if (result >= 0 && (flags & OPEN_TRUNCATE)) {
		kernel_lock(&walk->inode->is_locked);
		walk->inode->size = 0;
		pages_drop(walk->inode, ALL_BYTES);
		kernel_unlock(&walk->inode->is_locked);
	}
	if (flags & OPEN_TRUNCATE)
		overlap_end(&walk->kernel->truncations[walk->inode->ino]);
	return result;
}

int sys_open(struct thread *thread, struct path path, uint32_t flags, bool creates,
             struct descriptor *fd)
{
	int result = try_open(&(struct walk){thread, .kernel = thread->kernel}, path, flags,
	                      creates, fd);

	return result != -ESTALE
	               ? result
	               : try_open(&(struct walk){thread, thread->kernel, .is_second_try = true},
	                          path, flags, creates, fd);
}

static int try_truncate(struct walk *walk, struct path path, uint32_t size)
{
	int error = resolve(walk, path);

	error = error ? error : kernel_truncate(walk->thread, walk->inode, NULL, size);
	return error ? error : (int)walk->inode->ino;
}

int sys_truncate(struct thread *thread, struct path path, uint32_t size)
{
	int result = try_truncate(&(struct walk){thread, .kernel = thread->kernel}, path, size);

	return result != -ESTALE
	               ? result
	               : try_truncate(&(struct walk){thread, thread->kernel, .is_second_try = true},
	                              path, size);
}

static int rename_locked(struct walk *walk, enum name from, enum name to)
{
	struct dentry **children = walk->directory->children;
	struct node *directory = walk->directory->node;
	struct answer answer = {0};
	bool exchanges = from >= NAME_D;
	int error = look_up_locked(walk, from, false);

	if (!error && to != NAME_COUNT && (error = look_up_locked(walk, to, !exchanges)) == -ENOENT)
		error = 0;
	if (error)
		return error;

	if (to == NAME_COUNT)
		client_unlink(kernel_call(walk->thread, &answer), directory, name_texts[from]);
	else
		client_rename(kernel_call(walk->thread, &answer), directory, name_texts[from],
		              directory, name_texts[to], exchanges ? RENAME_EXCHANGE : 0);
	if (kernel_await(&answer)) {
		if (answer.error == -ENOENT)
			children[from] = NULL;
		return answer.error;
	}

	struct dentry *source = children[from], *target = to == NAME_COUNT ? NULL : children[to];

	children[from] = exchanges ? target : NULL;
	if (to != NAME_COUNT) {
		children[to] = source;
		walk->directory->missing_until_ns[to] = 0;
	}
	if (source)
		source->inode->all_is_invalid = true;
	if (target)
		target->inode->all_is_invalid = true;
	note_change(walk->directory);
	return (int)walk->directory->ino;
}

static int try_rename(struct walk *walk, struct path path, enum name to)
{
	int result = enter(walk, path.directory);

	if (result)
		return result;
	kernel_lock(&walk->directory->is_locked);
	result = rename_locked(walk, path.name, to);
	kernel_unlock(&walk->directory->is_locked);
	return result;
}

int sys_rename(struct thread *thread, struct path path, enum name to)
{
	int result = try_rename(&(struct walk){thread, .kernel = thread->kernel}, path, to);

	return result != -ESTALE
	               ? result
	               : try_rename(&(struct walk){thread, thread->kernel, .is_second_try = true},
	                            path, to);
}

int sys_opendir(struct thread *thread, enum name directory, struct descriptor *fd)
{
	struct walk walk = {thread, .kernel = thread->kernel};
	struct directory_use use;
	int error = enter(&walk, directory);

	if (error)
		return error;
	*fd = (struct descriptor){.inode = walk.directory};
	fd->directory = directory_new(client_lane(thread->kernel->client, 0), walk.directory->node,
	                              false, &use);
	fd->caches_listing = use.may_cache;
	fiber_preempt();
	fd->inode->has_listing &= use.is_current;
	return (int)fd->inode->ino;
}

struct listing {
	struct answer answer;
	struct directory *directory;
	unsigned names;
	struct node *nodes[NAME_COUNT];
	struct entry entries[NAME_COUNT];
};

static void take_names(struct answer *answer, struct call *call)
{
	struct listing *listing = container_of(answer, struct listing, answer);

	for (struct listed listed; !call->error && directory_peek(listing->directory, &listed);) {
		unsigned name = (unsigned)listed.next_offset - 1;

		listing->names |= BIT(name);
		listing->nodes[name] = directory_look_up(call->lane, listing->directory, &listed);
		listing->entries[name] = listed.entry;
		directory_advance(listing->directory, &listed);
	}
}

int sys_list(struct thread *thread, struct descriptor *fd)
{
	struct listing listing = {.answer.on_reply = take_names, .directory = fd->directory};
	struct kernel_inode *directory = fd->inode;
	struct walk walk = {thread, thread->kernel, .directory = directory};

	if (fd->caches_listing && directory->has_listing &&
	    directory->listed_changes == directory->changes)
		return (int)directory->listing;
	kernel_lock(&directory->is_locked);

	uint64_t version = walk.kernel->attribute_version;

	client_fetch_names(kernel_call(thread, &listing.answer), fd->directory, 0, true);
	kernel_await(&listing.answer);
	for (enum name name = NAME_A; name < NAME_COUNT; name++)
		if (listing.nodes[name])
			add_dentry(&walk, name,
			           kernel_get_inode(walk.kernel, listing.nodes[name],
			                            &listing.entries[name].attributes, version),
			           listing.entries[name].name_grant_ms);
	directory->has_listing = fd->caches_listing && !listing.answer.error;
	directory->listing = listing.names;
	directory->listed_changes = directory->changes;
	kernel_unlock(&directory->is_locked);
	return listing.answer.error ? listing.answer.error : (int)listing.names;
}
