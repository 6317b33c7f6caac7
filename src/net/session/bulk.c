/* The memory that the server reaches for a request's data.
 *
 * Without encryption that is the request's own buffer, or a copy in the pool if a device refuses to
 * register it. With encryption it is a buffer in a pool that never holds anything but ciphertext,
 * since on RDMA whoever is on the network can reach what the server can. */
#include "net/session/internal.h"
#include "util/log.h"

#define TAG_SLOT_BITS 16

static uint32_t tag_of(const struct request *request)
{
	return (uint32_t)request->sequence << TAG_SLOT_BITS | request->slot;
}

static uint8_t *buffer_of(const struct request *request)
{
	return request->ciphertext ? request->ciphertext
	       : request->copy     ? request->copy
	                           : request->bulk;
}

int bulk_expose_pool(struct route *route)
{
	struct link *link = route->channel.link;
	struct lane *lane = route->lane;

	if (!route->channel.cipher)
		return link->ops->expose_pool(link, lane->pool);
	if (!lane->ciphertext_pool) {
		int error = pool_new(lane->loop, pool_size(lane->pool), &lane->ciphertext_pool);

		if (error)
			return error;
		lane->plaintext = xmalloc(NET_TRANSFER_MAX);
	}
	return link->ops->expose_pool(link, lane->ciphertext_pool);
}

static int name_buffer(struct route *route, struct request *request, struct frame *frame,
                       struct failure *failure)
{
	struct link *link = route->channel.link;
	void *buffer = buffer_of(request);

	return link->ops->expose(link, buffer == request->bulk ? request->region : NULL, buffer,
	                         tag_of(request), &frame->buffer, failure);
}

static int expose_plain(struct route *route, struct request *request, struct frame *frame)
{
	struct failure failure;
	int error = name_buffer(route, request, frame, &failure);

	route->is_registering = error == -EINPROGRESS;
	if (!error || route->is_registering)
		return error ? -EAGAIN : 0;
	if (!request->region->was_refused)
		log_warning("%s", failure.text);
	request->region->was_refused = true;
	request->copy = pool_get(route->lane->pool, request->bulk_length);
	if (!request->copy)
		return -ENOBUFS;
	if (request->direction == BULK_TO_SERVER)
		memcpy(request->copy, request->bulk, request->bulk_length);
	return name_buffer(route, request, frame, &failure);
}

static int expose_encrypted(struct route *route, struct request *request, struct frame *frame)
{
	struct cipher_direction *out = &route->channel.cipher->out;
	struct failure failure;

	request->ciphertext = pool_get(route->lane->ciphertext_pool, request->bulk_length);
	if (!request->ciphertext)
		return -EBUSY;
	REQUIRE(!name_buffer(route, request, frame, &failure));
	/* Before sealing: if this message were not sent, the next would use its nonce again. */
	if (!channel_reserve(&route->channel)) {
		bulk_release(route->lane, request);
		return -EAGAIN;
	}
	request->number = out->message_count;
	if (request->direction == BULK_TO_SERVER)
		cipher_seal(&out->transfers, request->number, request->bulk, request->ciphertext,
		            request->bulk_length, frame->transfer_tag);
	return 0;
}

int bulk_expose(struct route *route, struct request *request, struct frame *frame)
{
	frame->direction = request->direction;
	frame->bulk_length = request->bulk_length;
	return route->channel.cipher ? expose_encrypted(route, request, frame)
	                             : expose_plain(route, request, frame);
}

bool bulk_receive(struct route *route, struct request *request, const struct frame *reply)
{
	void *plain = buffer_of(request);

	if (!reply->bulk_length)
		return true;
	if (request->ciphertext) {
		/* A program can see its region at any time. */
		plain = request->region ? route->lane->plaintext : request->bulk;
		if (!cipher_open(&route->channel.cipher->in.transfers, request->number,
		                 request->ciphertext, plain, reply->bulk_length,
		                 reply->transfer_tag))
			return false;
	}
	if (plain != request->bulk)
		memcpy(request->bulk, plain, reply->bulk_length);
	return true;
}

void bulk_release(struct lane *lane, struct request *request)
{
	if (request->copy)
		pool_put(lane->pool, request->copy, request->bulk_length);
	if (request->ciphertext)
		pool_put(lane->ciphertext_pool, request->ciphertext, request->bulk_length);
	request->copy = request->ciphertext = NULL;
}

void *bulk_locate(struct route *route, uint32_t tag, uint64_t offset, uint32_t length,
                  enum bulk_direction direction)
{
	uint32_t slot = tag & (BIT(TAG_SLOT_BITS) - 1);
	struct request *request =
		slot <= NET_QUEUE_DEPTH_MAX ? route->lane->slots[slot].request : NULL;

	if (!request || request->route != route || tag_of(request) != tag ||
	    !request_has_bulk(request) || request->direction != direction ||
	    offset > request->bulk_length || length > request->bulk_length - offset)
		return NULL;
	return buffer_of(request) + offset;
}
