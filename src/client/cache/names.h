/* Which names the kernel may cache, and whether a path walk can have used an outdated one. */
#pragma once

#include "client/cache/cache.h"

/* How long a path walk may take from a name to the request that it leads to. */
#define WALK_NS NS_PER_S
#define PATH_IS_GOOD UINT64_MAX

/* Returns the node, with a lookup counted, and cuts entry->name_grant_ms to what the kernel may
 * have. `tid` is the thread of a lookup, which may hold no lock on the directory. With `parent`
 * NULL the entry came by no name. */
struct node *names_store_entry(struct client *client, struct node *parent, struct span name,
                               struct entry *entry, struct asked asked, const uint32_t *tid);
/* Returns for how many milliseconds the kernel may remember that. */
uint32_t names_store_missing(struct client *client, struct node *parent, struct span name,
                             bool is_granted, struct asked asked);

/* We made, removed or replaced the name. `attributes` are the directory's, or have mode 0. */
void names_we_changed(struct client *client, struct node *directory, struct span name,
                      const struct attributes *attributes, struct asked asked);
/* Before that, and before storing the new entry. */
void names_we_made(struct client *client, struct node *directory, struct span name);
/* Before that. */
void names_we_removed(struct client *client, struct node *directory, struct span name);
void names_we_renamed(struct client *client, struct node *from, struct span from_name,
                      struct node *to, struct span to_name, bool exchanged, struct asked asked);
/* It may lead elsewhere now, and the kernel must be told. */
void names_changed(struct client *client, struct node *directory, struct span name);

/* Whether the kernel may have reached the node by its dentry without asking us. With the names'
 * lock held. */
bool names_is_granted(struct client *client, const struct node *node);
/* The last notice before any name was lost that a walk to this node may have used, if the kernel
 * still had it `window_ns` before the walk ended at `walked_ns`. Otherwise PATH_IS_GOOD. Losses up
 * to notice `since` do not count. */
uint64_t names_path_is_good_until(struct client *client, const struct node *node,
                                  uint64_t walked_ns, uint64_t window_ns, uint64_t since);
/* The server has said that the node's dentry leads elsewhere. */
void names_refute(struct client *client, struct node *node);
/* For a missing name or a second link that the program before us has granted. */
void names_adopt_alias(struct client *client, struct node *parent, struct span name,
                       struct node *node);
