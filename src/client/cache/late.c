/* Replies that the kernel has yet to act on.
 *
 * The kernel acts on a reply when the thread that asked wakes, and never says when that was. Most
 * replies it then ignores if an invalidation has come in between. But it takes these whatever they
 * cross: a renewed name, the attributes from a change, the size after a write, a page that the
 * thread reads by itself, and the loss of a link. So each such thread is recorded until its next
 * request, and a job that finds one waits until it has run. */
#include <unistd.h>

#include "client/cache/internal.h"

#define WAKE_MAX_NS (5 * NS_PER_S)     /* by when any thread is taken to have woken */
#define BLIND_WAKE_NS (40 * NS_PER_MS) /* the same, for one outside our PID namespace */
#define LOOK_EVERY_US 200
/* A removal's record has these, a serial number and a tag in place of a node's id. The tag stands
 * for the file that loses a name, and 0 for any. */
#define IS_REMOVAL (UINT32_C(1) << 31)
#define HAS_REPLY (UINT32_C(1) << 30)
#define TAGS (UINT32_C(1) << 16)

/* Threads with no id share these slots by node. Otherwise a slot is a thread's, and another that
 * takes it over costs the first its protection. */
static _Atomic uint64_t *slot_of(struct client *client, uint64_t node_id, uint32_t tid)
{
	return &client->cache->late_replies[(tid ? tid : node_id) % LATE_SLOTS];
}

static uint64_t record_of(uint32_t tid, uint64_t node_id)
{
	return (uint64_t)tid << 32 | (uint32_t)node_id;
}

void late_reply_note(struct client *client, struct node *node, uint32_t tid)
{
	node->cached.late_reply_ns = now_ns(client);
	*slot_of(client, node->id, tid) = record_of(tid, node->id);
}

void cache_thread_is_back(struct client *client, uint32_t tid)
{
	_Atomic uint64_t *slot = &client->cache->late_replies[tid % LATE_SLOTS];
	uint64_t record = *slot;

	if (tid && record >> 32 == tid)
		atomic_compare_exchange_strong(slot, &record, 0);
}

bool late_replies_exist(struct client *client, const struct node *node)
{
	if (!node->cached.late_reply_ns ||
	    node->cached.late_reply_ns + WAKE_MAX_NS < now_ns(client))
		return false;
	for (size_t i = 0; i < LATE_SLOTS; i++)
		if ((uint32_t)client->cache->late_replies[i] == (uint32_t)node->id)
			return true;
	return false;
}

static void do_nothing(void *unused)
{
}

void await_lanes(struct client *client)
{
	for (unsigned i = 0; i < client->lane_count; i++)
		loop_call(client->lanes[i].loop, do_nothing, NULL);
}

static void await_thread(struct client *client, _Atomic uint64_t *slot, uint64_t record,
                         uint64_t replied_ns, bool awaits_locks)
{
	uint32_t tid = (uint32_t)(record >> 32);
	uint64_t deadline_ns = replied_ns + (tid ? WAKE_MAX_NS : BLIND_WAKE_NS), runtime_ns = 0;

	while (*slot == record && now_ns(client) < deadline_ns && !client->closing &&
	       !(tid && client->cache->kernel->has_run(tid, awaits_locks, &runtime_ns)))
		usleep(LOOK_EVERY_US);
}

void late_replies_await(struct client *client, struct node *node, bool may_await_locks)
{
	uint64_t records[LATE_SLOTS];

	node_lock(client, node);

	uint64_t replied_ns = node->cached.late_reply_ns;
	bool exist = late_replies_exist(client, node);
	bool awaits_locks = may_await_locks && node->cached.may_be_truncating;

	for (size_t i = 0; exist && i < LATE_SLOTS; i++)
		records[i] = client->cache->late_replies[i];
	node_unlock(client, node);
	if (!exist)
		return;
	await_lanes(client); /* A thread also sleeps while a lane is about to write its reply. */
	for (size_t i = 0; i < LATE_SLOTS; i++)
		if ((uint32_t)records[i] == (uint32_t)node->id)
			await_thread(client, &client->cache->late_replies[i], records[i],
			             replied_ns, awaits_locks);
	node_lock(client, node);
	if (node->cached.late_reply_ns == replied_ns &&
	    (awaits_locks || !node->cached.may_be_truncating)) {
		node->cached.late_reply_ns = 0;
		node->cached.may_be_truncating = false;
	}
	node_unlock(client, node);
}

static uint32_t tag_of(const struct node *node)
{
	return (uint32_t)node->id % (TAGS - 1) + 1;
}

static bool may_unlink(uint64_t record, const struct node *node)
{
	return (record & IS_REMOVAL) && (!(record % TAGS) || record % TAGS == tag_of(node));
}

/* A removal does not say whose name it takes, and only a granted dentry is sure to agree with the
 * kernel's. The id is inverted to spare the directory's own slot. */
void cache_removal_began(struct client *client, const struct node *directory, struct span name,
                         uint32_t tid)
{
	names_lock(client);

	const struct dentry *dentry = dentry_find(client, directory, name);
	uint32_t tag = dentry && dentry->node && dentry->granted_until_ns > now_ns(client)
	                       ? tag_of(dentry->node)
	                       : 0;

	names_unlock(client);
	*slot_of(client, ~directory->id, tid) =
		record_of(tid, IS_REMOVAL | ++client->cache->clock * TAGS % HAS_REPLY | tag);
}

void cache_removal_ends(struct client *client, const struct node *directory, uint32_t tid)
{
	_Atomic uint64_t *slot = slot_of(client, ~directory->id, tid);
	uint64_t record = *slot;

	client->cache->removal_reply_ns = now_ns(client);
	if (record >> 32 == tid && (record & IS_REMOVAL))
		atomic_compare_exchange_strong(slot, &record, record | HAS_REPLY);
}

bool late_removals_exist(struct client *client, const struct node *node)
{
	for (size_t i = 0; i < LATE_SLOTS; i++)
		if (may_unlink(client->cache->late_replies[i], node))
			return true;
	return false;
}

void late_removals_await(struct client *client, const struct node *node)
{
	_Atomic uint64_t *slots = client->cache->late_replies;
	uint64_t records[LATE_SLOTS], deadline_ns = now_ns(client) + WAKE_MAX_NS;

	for (size_t i = 0; i < LATE_SLOTS; i++)
		records[i] = slots[i] | HAS_REPLY;
	for (size_t i = 0; i < LATE_SLOTS; i++)
		while (may_unlink(records[i], node) && slots[i] == records[i] - HAS_REPLY &&
		       now_ns(client) < deadline_ns && !client->closing)
			usleep(LOOK_EVERY_US);

	uint64_t replied_ns = client->cache->removal_reply_ns;

	await_lanes(client);
	for (size_t i = 0; i < LATE_SLOTS; i++) {
		if (!may_unlink(records[i], node))
			continue;
		await_thread(client, &slots[i], records[i], replied_ns, false);
		atomic_compare_exchange_strong(&slots[i], &records[i], 0);
	}
}
