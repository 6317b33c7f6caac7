/* Every name that the kernel may cache has a dentry, or no notice could expire it. With
 * cache=loose, a name that is missing or is a file's second has an alias, which is a dentry that
 * lasts as long as its grant. */
#include <stdlib.h>

#include "client/cache/internal.h"

#define ALIASES_MAX 65536 /* past which such names are not cached */

struct alias {
	struct dentry dentry; /* with a reference to its node */
	struct list link;
};

static bool is_alias(const struct dentry *dentry)
{
	return !dentry->node || dentry != &dentry->node->dentry;
}

static bool is_granted(struct client *client, const struct dentry *dentry)
{
	return dentry->granted_until_ns && dentry->granted_until_ns > now_ns(client);
}

static void remove_dentry(struct client *client, struct dentry *dentry)
{
	bool frees = is_alias(dentry);

	dentry_detach(client, dentry);
	if (!frees)
		return;

	struct alias *alias = container_of(dentry, struct alias, dentry);

	list_remove(&alias->link);
	client->cache->alias_count--;
	node_put_locked(client, dentry->node);
	free(alias);
}

/* For another hard link of `node`, or with NULL for a missing name. NULL if there are too many. */
static struct dentry *add_alias(struct client *client, struct node *parent, struct span name,
                                struct node *node)
{
	struct cache *cache = client->cache;

	list_for_each(oldest, &cache->aliases, struct alias, link) {
		if (is_granted(client, &oldest->dentry))
			break;
		remove_dentry(client, &oldest->dentry);
	}
	if (cache->alias_count == ALIASES_MAX)
		return NULL;

	struct alias *alias = xcalloc(1, sizeof(*alias));

	alias->dentry.node = node ? node_get(node) : NULL;
	dentry_attach(client, &alias->dentry, parent, name);
	list_append(&cache->aliases, &alias->link);
	cache->alias_count++;
	if (node) {
		node->has_aliases = true;
		names_note_link(parent);
	}
	return &alias->dentry;
}

void aliases_expire(struct client *client)
{
	list_for_each(alias, &client->cache->aliases, struct alias, link)
		dentry_expire(client, &alias->dentry, EXPIRY_PRECAUTION);
}

void aliases_free(struct client *client)
{
	list_for_each(alias, &client->cache->aliases, struct alias, link)
		remove_dentry(client, &alias->dentry);
}

void names_adopt_alias(struct client *client, struct node *parent, struct span name,
                       struct node *node)
{
	struct dentry *dentry =
		dentry_find(client, parent, name) ? NULL : add_alias(client, parent, name, node);

	if (dentry)
		dentry->granted_until_ns =
			now_ns(client) + GRANT_LONG_MS * NS_PER_MS + GRANT_SLACK_NS;
}

void aliases_serialize(struct archive *archive, struct client *client)
{
	size_t count = archive_count(archive, client->cache->alias_count);

	list_for_each(alias, &client->cache->aliases, struct alias, link) {
		archive_put(archive, (uint32_t)alias->dentry.parent->id);
		archive_put(archive, alias->dentry.node ? (uint32_t)alias->dentry.node->id : 0);
		archive_text(archive, alias->dentry.name, FILE_NAME_MAX + 1);
	}
	for (size_t i = 0; archive->is_loading && i < count; i++) {
		struct node *parent = node_by_index(client, (uint32_t)archive_get(archive));
		struct node *node = node_by_index(client, (uint32_t)archive_get(archive));
		char name[FILE_NAME_MAX + 1];

		archive_text(archive, name, sizeof(name));
		if (archive_expect(archive, parent))
			names_adopt_alias(client, parent, span_of_text(name), node);
	}
}

void names_note_link(struct node *node)
{
	for (; node; node = node->dentry.parent)
		node->has_links_below = true;
}

static bool is_recent(const struct loss *loss, uint64_t at_ns, uint64_t window_ns)
{
	return loss->pending || (loss->ended_ns && loss->ended_ns + window_ns > at_ns);
}

void loss_begin(struct client *client, struct loss *loss, uint64_t after_notice)
{
	if (!is_recent(loss, now_ns(client), WALK_NS) || after_notice < loss->after_notice)
		loss->after_notice = after_notice;
	loss->latest_after_notice = client->cache->heard;
	loss->pending++;
}

void loss_end(struct client *client, struct loss *loss, uint64_t at_ns)
{
	loss->ended_ns = MAX(loss->ended_ns, at_ns);
	if (!--loss->pending)
		loss->is_overdue = false;
}

void dentry_expire(struct client *client, struct dentry *dentry, enum expiry why)
{
	struct cache *cache = client->cache;
	struct node *node = dentry->node;
	struct job *job = NULL;

	if (!dentry->parent || !is_granted(client, dentry) || !cache->kernel)
		return;

	/* Nothing says whether a walk came by a second name, any more than by a symbolic link. */
	bool has_losses = node && why != EXPIRY_PRECAUTION,
	     is_link = node && (is_alias(dentry) || node->has_links_below);
	struct loss *losses[] = {has_losses ? &node->loss : NULL,
	                         has_losses && is_link ? &cache->links : NULL,
	                         has_losses ? &cache->any_name : NULL};

	node_lock(client, dentry->parent);
	if (cache->kernel->expire_name)
		job = job_get(client, dentry->parent, JOB_EXPIRE, dentry->name);
	for (size_t i = 0; i < ARRAY_SIZE(losses); i++) {
		if (losses[i])
			loss_begin(client, losses[i],
			           job && why == EXPIRY_NOTICED ? cache->heard : 0);
		if (job)
			job->losses[i] = losses[i];
		else if (losses[i])
			loss_end(client, losses[i], dentry->granted_until_ns);
	}
	if (job) {
		job->lost = node ? node_get(node) : NULL;
		job_is_recall(client, job);
		dentry->granted_until_ns = 0;
	}
	node_unlock(client, dentry->parent);
}

/* The name has left its node, or may have. */
static void note_move(struct client *client, struct node *node, bool is_ours)
{
	node_lock(client, node);
	if (is_ours) {
		node_we_changed(client, node);
	} else {
		node_outdate(client, node, NOTICE_ATTRIBUTES);
		jobs_are_recalls(client, node);
	}
	if (node->cached.open)
		renewal_after_move(client, node->cached.open);
	node_unlock(client, node);
	/* The kernel may have a working directory under a wrong name. */
	if (S_ISDIR(node->type) && !is_ours) {
		node->may_have_moved = true;
		cache_follow(client, FOLLOW_MOVES);
	}
}

static void lose_name(struct client *client, struct dentry *dentry, enum expiry why)
{
	dentry_expire(client, dentry, why);
	if (dentry->node)
		note_move(client, dentry->node, false);
}

void names_changed(struct client *client, struct node *directory, struct span name)
{
	cache_stamp(client, directory->ino, name);
	names_lock(client);

	struct dentry *dentry = dentry_find(client, directory, name);

	if (dentry)
		lose_name(client, dentry, EXPIRY_NOTICED);
	names_unlock(client);
	cache_node_changed(client, directory, NOTICE_CONTENTS);
}

void names_refute(struct client *client, struct node *node)
{
	names_lock(client);
	dentry_expire(client, &node->dentry, EXPIRY_FOUND);
	names_unlock(client);
}

/* Returns what is left of the grant. */
static uint32_t grant_name(struct client *client, struct dentry *dentry, uint32_t grant_ms,
                           struct asked asked)
{
	const struct kernel_ops *kernel = client->cache->kernel;

	if (!kernel || !kernel->expire_name)
		grant_ms = MIN(grant_ms, GRANT_SHORT_MS);

	uint64_t end_ns = dentry ? grant_end_ns(client, grant_ms, asked) : 0;

	if (end_ns)
		dentry->granted_until_ns = MAX(dentry->granted_until_ns, end_ns + GRANT_SLACK_NS);
	if (end_ns && is_alias(dentry)) {
		struct alias *alias = container_of(dentry, struct alias, dentry);

		list_remove(&alias->link);
		list_append(&client->cache->aliases, &alias->link);
	}
	return client->cache_mode == CACHE_STATIC ? GRANT_FOR_EVER : grant_left_ms(client, end_ns);
}

/* A reply says that the name leads to `node`, or with NULL nowhere. Returns the name's dentry if
 * that agrees. Otherwise the dentry goes, though the kernel may keep it until the caller wakes. */
static struct dentry *confirm_or_remove(struct client *client, struct node *parent,
                                        struct span name, const struct node *node)
{
	struct dentry *dentry = dentry_find(client, parent, name);

	if (!dentry || dentry->node == node)
		return dentry;
	lose_name(client, dentry, EXPIRY_FOUND);
	remove_dentry(client, dentry);
	return NULL;
}

uint32_t names_store_missing(struct client *client, struct node *parent, struct span name,
                             bool is_granted, struct asked asked)
{
	struct dentry *dentry = NULL;

	names_lock(client);
	if (!cache_raced(client, asked, parent->ino, name)) {
		dentry = confirm_or_remove(client, parent, name, NULL);
		if (!dentry && is_granted && client_is_loose(client))
			dentry = add_alias(client, parent, name, NULL);
	}

	uint32_t grant_ms = grant_name(client, dentry, is_granted ? GRANT_LONG_MS : 0, asked);

	names_unlock(client);
	return grant_ms;
}

static struct dentry *move_dentry(struct client *client, struct node *node, struct node *parent,
                                  struct span name)
{
	if (!node_fits_in(client, node, parent))
		return NULL;
	node_get(parent); /* Its old dentry may have the last reference. */
	dentry_detach(client, &node->dentry);
	dentry_attach(client, &node->dentry, parent, name);
	node_put_locked(client, parent);
	if (S_ISLNK(node->type) || node->has_links_below)
		names_note_link(node);
	return &node->dentry;
}

/* Returns the dentry for the name, or NULL if it may not be cached. */
static struct dentry *store_name(struct client *client, struct node *parent, struct span name,
                                 struct node *node, bool has_several)
{
	struct dentry *dentry = confirm_or_remove(client, parent, name, node);

	if (dentry)
		return dentry;
	if (has_several && is_granted(client, &node->dentry))
		return client_is_loose(client) ? add_alias(client, parent, name, node) : NULL;
	/* It has one name, so the kernel's other is outdated. */
	dentry_expire(client, &node->dentry, EXPIRY_FOUND);
	return is_granted(client, &node->dentry) ? NULL : move_dentry(client, node, parent, name);
}

struct node *names_store_entry(struct client *client, struct node *parent, struct span name,
                               struct entry *entry, struct asked asked, const uint32_t *tid)
{
	struct attributes attributes = entry->attributes;
	bool has_several = !S_ISDIR(attributes.mode) && attributes.nlink > 1;

	names_lock(client);

	struct node *node = node_look_up(client, entry, name.length);
	struct cached *known = &node->cached;
	bool is_new = node->lookups == 1;

	/* The kernel has no inode yet. cache_show() will give it its size. */
	if (is_new && !known->open) {
		known->sweep = (uint16_t)client->cache->sweep;
		known->size_min = known->padded_from = NO_PADDING;
		known->size_max = known->pages_version = known->contents_until_ns = 0;
		known->pages = NO_BYTES;
	}
	node_unlock(client, node);

	bool raced = parent && cache_raced(client, asked, parent->ino, name);
	struct dentry *dentry =
		parent && !raced ? store_name(client, parent, name, node, has_several) : NULL;

	node->may_have_moved &= !dentry;
	sweep_note_use(client, node);
	if (!S_ISDIR(node->type) && client->cache->no_file_names_until_ns > asked.at_ns)
		entry->name_grant_ms = 0;
	entry->name_grant_ms = grant_name(client, dentry, entry->name_grant_ms, asked);
	/* A notice by name would never reach the node. With several names, it has a long grant only
	 * if it is watched by itself. */
	if (!dentry && !has_several)
		attributes.grant_ms = MIN(attributes.grant_ms, GRANT_SHORT_MS);
	node_lock(client, node);
	/* The kernel may be renewing a name that it has already, and takes no lock for that. */
	if (tid && !is_new && entry->name_grant_ms)
		late_reply_note(client, node, *tid);
	attributes_store(client, node, &attributes, asked, raced);
	known->rights_are_old &= !is_new;

	node_unlock(client, node);
	names_unlock(client);
	return node;
}

static void we_changed_other_nodes(struct client *client, struct node *directory, struct span name)
{
	cache_stamp(client, directory->ino, name);
	for (struct node *node = NULL; (node = node_find_next(client, directory->ino, node));)
		if (node != directory)
			names_changed(client, node, name);
}

/* The kernel drops a directory's attributes when it changes a name there, and wants them back for
 * the very next permission check. The reply has them. */
void names_we_changed(struct client *client, struct node *directory, struct span name,
                      const struct attributes *attributes, struct asked asked)
{
	if (S_ISDIR(attributes->mode))
		cache_store_attributes(client, directory, attributes, asked, FROM_OUR_CHANGE);
	else
		cache_we_changed(client, directory);
	cache_accessed(client, directory);
	we_changed_other_nodes(client, directory, name);
}

void names_we_made(struct client *client, struct node *directory, struct span name)
{
	if (client->cache_mode != CACHE_LOOSE)
		return;
	names_lock(client);

	struct dentry *dentry = dentry_find(client, directory, name);

	if (dentry && !dentry->node)
		remove_dentry(client, dentry);
	names_unlock(client);
}

static void remove_our_name(struct client *client, struct dentry *dentry)
{
	if (!dentry || (dentry->node && !S_ISDIR(dentry->node->type) &&
	                cache_attributes(client, dentry->node).nlink > 1))
		client->cache->link_removed = ++client->cache->clock;
	if (dentry && dentry->node)
		note_move(client, dentry->node, true);
	if (dentry)
		remove_dentry(client, dentry);
}

void names_we_removed(struct client *client, struct node *directory, struct span name)
{
	cache_stamp(client, directory->ino, name);
	names_lock(client);
	remove_our_name(client, dentry_find(client, directory, name));
	names_unlock(client);
}

/* The kernel moves the name's grant along with it. But that was for the old name, and a notice
 * about the new one may have come and gone, so the new one is expired. */
static void add_our_name(struct client *client, struct node *node, struct node *parent,
                         struct span name, uint64_t granted_until_ns, struct asked asked)
{
	struct dentry moved = {.parent = parent,
	                       .name = (char *)name.at,
	                       .node = node,
	                       .granted_until_ns = granted_until_ns};

	dentry_expire(client, &moved, EXPIRY_PRECAUTION);
	if (!node)
		return;
	if (!node->dentry.parent && move_dentry(client, node, parent, name))
		node->dentry.granted_until_ns = granted_until_ns;
	if (cache_raced(client, asked, parent->ino, name))
		cache_node_changed(client, node, NOTICE_CONTENTS);
	node_put_locked(client, node);
}

/* An expiry that waits for the directory's lock misses a name that is renamed meanwhile. */
static uint64_t moving_grant(struct client *client, struct node *directory,
                             const struct dentry *dentry)
{
	node_lock(client, directory);

	bool may_miss = directory->cached.jobs && directory->cached.jobs->queues[JOB_EXPIRE].node;

	node_unlock(client, directory);
	if (may_miss)
		return now_ns(client) + GRANT_LONG_MS * NS_PER_MS + GRANT_SLACK_NS;
	return dentry && dentry->node ? dentry->granted_until_ns : 0;
}

void names_we_renamed(struct client *client, struct node *from, struct span from_name,
                      struct node *to, struct span to_name, bool exchanged, struct asked asked)
{
	struct dentry *dentries[2];
	struct node *nodes[2];
	uint64_t grants_ns[2];

	names_lock(client);
	dentries[0] = dentry_find(client, from, from_name);
	dentries[1] = dentry_find(client, to, to_name);
	for (int i = 0; i < 2; i++) {
		bool moves = dentries[i] && dentries[i]->node && (!i || exchanged);

		nodes[i] = moves ? node_get(dentries[i]->node) : NULL;
		grants_ns[i] =
			!i || exchanged ? moving_grant(client, i ? to : from, dentries[i]) : 0;
	}
	remove_our_name(client, dentries[0]);
	remove_our_name(client, dentry_find(client, to, to_name));
	add_our_name(client, nodes[0], to, to_name, grants_ns[0], asked);
	add_our_name(client, nodes[1], from, from_name, grants_ns[1], asked);
	cache_stamp(client, from->ino, from_name);
	cache_stamp(client, to->ino, to_name);
	names_unlock(client);
	if (to != from)
		cache_we_changed(client, to);
	we_changed_other_nodes(client, to, to_name);
}

bool names_is_granted(struct client *client, const struct node *node)
{
	return is_granted(client, &node->dentry);
}

uint64_t names_path_is_good_until(struct client *client, const struct node *node,
                                  uint64_t walked_ns, uint64_t window_ns, uint64_t since)
{
	struct cache *cache = client->cache;
	uint64_t number = PATH_IS_GOOD;

	names_lock(client);
	if (is_recent(&cache->links, walked_ns, window_ns) &&
	    cache->links.latest_after_notice >= since)
		number = MIN(number, cache->links.after_notice);
	for (; node && is_recent(&cache->any_name, walked_ns, window_ns);
	     node = node->dentry.parent)
		if (is_recent(&node->loss, walked_ns, window_ns) &&
		    node->loss.latest_after_notice >= since)
			number = MIN(number, node->loss.after_notice);
	names_unlock(client);
	return MAX(number, since);
}
