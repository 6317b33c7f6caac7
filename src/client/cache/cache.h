/* What the client's user (the kernel, on a mount) may cache, and what it must drop.
 *
 * A reply and a notice about the same object can cross. So each change, ours or another's, is
 * stamped from one counter, and a reply whose request left before the stamp is handed on with no
 * grant. Stamps are kept by hash, since the object may not be known yet; a collision costs one
 * request. */
#pragma once

#include "client/call/call.h"
#include "client/state/node.h"

#define GRANT_FOR_EVER UINT32_MAX
#define CACHE_STAMPS 16384

enum invalidation_part {
	INVALIDATE_ATTRIBUTES = BIT(0),
	INVALIDATE_PAGES = BIT(1),
	INVALIDATE_NAME = BIT(2)
};

/* Something for the user to drop. */
struct invalidation {
	struct node *node;
	unsigned parts;
	/* With INVALIDATE_NAME. The parent is not referenced. */
	const struct node *parent;
	char name[FILE_NAME_MAX + 1];
	bool name_is_new; /* it was granted so lately that the user may not have stored it yet */
};

/* Call before any other call. `wake` says that client_take_invalidation() has something, and runs
 * with the client's lock held. Unless `names_expire`, names are granted for 1 s and never reported.
 */
void client_report_invalidations(struct client *client, void (*wake)(void *owner), void *owner,
                                 bool names_expire);
/* From one thread at a time. After dealing with an item, hand it back. If there is none yet, but
 * will be with no `wake`, this lowers *again_ns to the time to ask again. */
bool client_take_invalidation(struct client *client, struct invalidation *item, uint64_t *again_ns);
void client_end_invalidation(struct client *client, struct invalidation *item);

/* Attributes that the user dropped for a reason of its own (a read may change atime), while they
 * are still granted. Each is offered once, so that a user who insists reaches the server. */
bool client_offered_attributes(struct client_lane *lane, struct node *node,
                               struct attributes *attributes);

/* The rest is private to src/client, and needs the client's lock. */

struct cache {
	_Atomic uint64_t clock;
	uint64_t stamps[CACHE_STAMPS];
	uint64_t all_changed;

	void (*wake)(void *owner);
	void *owner;
	bool names_expire, item_is_out;
	struct node *first_invalid, *last_invalid;
	struct list delays; /* that have postponed something */

	/* The numbers of the last notice that has arrived, that the user has acted on, and that was
	 * acted on long enough ago for no path walk to predate it. */
	uint64_t heard, applied, settling, settled;
	uint64_t applied_ns, settling_ns;

	uint64_t notices, overflows, grants[LIMIT_COUNT];
	uint64_t limited_ns[LIMIT_COUNT];
};

/* Whether the object, or with a name that entry of it, has changed since the request left. */
bool cache_raced(struct client *client, struct asked asked, uint64_t ino, struct span name);
uint64_t cache_stamp(struct client *client, uint64_t ino, struct span name);

/* These record what a reply said, and cut its grants to what the user may have. */
void cache_store_attributes(struct client_lane *lane, struct node *node,
                            struct attributes *attributes, struct asked asked);
struct node *cache_store_entry(struct client_lane *lane, struct node *parent, struct span name,
                               struct entry *entry, struct asked asked);

/* The user is about to be given this size. */
void cache_show_size(struct node *node, uint64_t size);

/* We changed it, and the user knows. */
void cache_we_changed(struct client *client, struct node *node);
/* Someone changed it, and the user must be told. */
void cache_node_changed(struct client *client, struct node *node, unsigned parts);
void cache_name_changed(struct client *client, struct node *directory, struct span name);
void cache_all_changed(struct client *client);
/* Everything up to this notice has been given to the functions above. */
void cache_heard(struct client *client, uint64_t number);
uint64_t cache_settled_notice(struct client *client, uint64_t now_ns);

/* Takes the lock. The call may have changed what it names, without the user knowing. */
void cache_doubt(struct call *call);
