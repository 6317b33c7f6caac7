#include "client/cache/xattrs.h"

#include <stdlib.h>

#include "client/cache/internal.h"

#define BYTES_MAX (8 * MIB) /* past which the least recently used answer goes */

struct answer {
	struct hash_link by_question;
	struct list link;
	uint64_t node_id;
	struct asked asked;
	uint64_t until_ns;
	struct timespec ctime; /* of the node */
	uint32_t uid;
	int error;
	uint64_t length;
	uint32_t name_length, data_length;
	char bytes[]; /* the name, which is empty for a list, and then the data */
};

static bool has_prefix(struct span name, const char *prefix)
{
	return name.length && !strncmp(name.at, prefix, strlen(prefix));
}

static bool is_acl(struct span name)
{
	return has_prefix(name, "system.posix_acl_");
}

/* Anyone may read an ACL or a label. */
static uint32_t asker_of(const struct file_request *request)
{
	return is_acl(request->name) || has_prefix(request->name, "security.")
	               ? 0
	               : request->caller.uid;
}

static uint64_t hash_of(const struct node *node, const struct file_request *request)
{
	return hash_bytes(node->id, request->name.at, request->name.length) + asker_of(request);
}

static struct answer *find(struct cache *cache, const struct node *node,
                           const struct file_request *request)
{
	hash_for_each(answer, &cache->xattrs, hash_of(node, request), struct answer, by_question)
		if (answer->node_id == node->id && answer->uid == asker_of(request) &&
		    span_equal(span_of(answer->bytes, answer->name_length), request->name))
			return answer;
	return NULL;
}

static size_t size_of(const struct answer *answer)
{
	return sizeof(*answer) + answer->name_length + answer->data_length;
}

static void drop(struct cache *cache, struct answer *answer)
{
	cache->xattr_bytes -= size_of(answer);
	hash_remove(&cache->xattrs, &answer->by_question);
	list_remove(&answer->link);
	free(answer);
}

void xattrs_free(struct cache *cache)
{
	list_for_each(answer, &cache->xattrs_by_use, struct answer, link)
		drop(cache, answer);
	hash_fini(&cache->xattrs);
}

static bool is_known_to_be_missing(uint8_t flags, const struct file_request *request)
{
	struct span name = request->name;

	if (is_acl(name))
		return flags & ATTRIBUTE_NO_ACL;
	if (!(flags & ATTRIBUTE_NO_XATTRS))
		return false;
	/* Root's list has the trusted ones too. */
	return name.length ? has_prefix(name, "user.") || has_prefix(name, "security.")
	                   : request->caller.uid != 0;
}

/* With the node's lock held, and the cache's. */
static bool find_locked(struct client *client, struct node *node,
                        const struct file_request *request, int *error, struct file_reply *reply)
{
	struct cache *cache = client->cache;
	uint64_t now = now_ns(client);

	if (attributes_are_granted(client, node) &&
	    is_known_to_be_missing(node->cached.attributes.flags, request)) {
		*error = request->name.length ? -ENODATA : 0;
		return true;
	}

	struct answer *answer = find(cache, node, request);
	struct timespec ctime = attributes_of(node).ctime;

	if (!answer || answer->until_ns <= now || answer->ctime.tv_sec != ctime.tv_sec ||
	    answer->ctime.tv_nsec != ctime.tv_nsec ||
	    cache_raced(client, answer->asked, node->ino, NO_NAME) ||
	    (request->length && answer->data_length != answer->length))
		return false;
	list_remove(&answer->link);
	list_append(&cache->xattrs_by_use, &answer->link);
	*error = request->length && answer->length > request->length ? -ERANGE : answer->error;
	reply->length = answer->length;
	if (request->length && answer->data_length)
		reply->data =
			span_of(xmemdup(answer->bytes + answer->name_length, answer->data_length),
		                answer->data_length);
	return true;
}

bool xattrs_find(struct client *client, struct node *node, const struct file_request *request,
                 int *error, struct file_reply *reply)
{
	node_lock(client, node);
	cache_lock(client);

	bool is_known = find_locked(client, node, request, error, reply);

	cache_unlock(client);
	node_unlock(client, node);
	return is_known;
}

static void store_locked(struct client *client, struct node *node,
                         const struct file_request *request, int error,
                         const struct file_reply *reply, struct asked asked)
{
	struct cache *cache = client->cache;
	struct span name = request->name, data = error ? NO_NAME : reply->data;
	struct answer *answer = find(cache, node, request);

	if (answer)
		drop(cache, answer);
	/* Attributes that came after the request left may be newer than its answer. */
	if ((error && error != -ENODATA && error != -EOPNOTSUPP) ||
	    !attributes_are_granted(client, node) ||
	    (node->cached.stored_stamp > asked.stamp && client->cache_mode != CACHE_STATIC))
		return;
	answer = xmalloc(sizeof(*answer) + name.length + data.length);
	*answer = (struct answer){.node_id = node->id,
	                          .asked = asked,
	                          .ctime = attributes_of(node).ctime,
	                          .until_ns = node->cached.granted_until_ns,
	                          .uid = asker_of(request),
	                          .error = error,
	                          .length = error ? 0 : reply->length,
	                          .name_length = name.length,
	                          .data_length = data.length};
	if (name.length)
		memcpy(answer->bytes, name.at, name.length);
	if (data.length)
		memcpy(answer->bytes + name.length, data.at, data.length);
	hash_insert(&cache->xattrs, &answer->by_question, hash_of(node, request));
	list_append(&cache->xattrs_by_use, &answer->link);
	cache->xattr_bytes += size_of(answer);
	while (cache->xattr_bytes > BYTES_MAX)
		drop(cache, list_first(&cache->xattrs_by_use, struct answer, link));
}

void xattrs_store(struct client *client, struct node *node, const struct file_request *request,
                  int error, const struct file_reply *reply, struct asked asked)
{
	node_lock(client, node);
	cache_lock(client);
	store_locked(client, node, request, error, reply, asked);
	cache_unlock(client);
	node_unlock(client, node);
}
