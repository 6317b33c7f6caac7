/* Lets the server reach a dialler's memory: the pool, once the server has proved the key, and
 * regions. Those are registered a piece at a time, at first use. The pieces overlap, so that any
 * transfer lies within one. */
#include <stdlib.h>

#include "net/rdma/internal.h"

#define PIECE_ATTEMPTS 3u

struct piece {
	enum {
		PIECE_UNUSED,
		PIECE_WANTED,
		PIECE_TRIED
	} state;
	/* The job's, while it is wanted. */
	struct ibv_mr *memory;
	int error;
};

/* A region, on one link. */
struct registration {
	struct list region_link, link_link;
	struct rdma_link *link;
	struct region *region;
	size_t count, current;
	struct piece pieces[];
};

static void report_registered(struct rdma_link *link)
{
	if (link->state == RDMA_LINK_OPEN)
		link->base.events->registered(link->base.owner);
}

static int register_pool(struct rdma_link *link)
{
	struct pool *pool = link->exposed_pool;

	link->pool_region =
		rdma_register(link->domain, pool_base(pool), pool_size(pool), RDMA_ACCESS_REMOTE);
	if (!link->pool_region)
		return rdma_fail_on(link->id->verbs, "register the buffer pool", -errno,
		                    &link->failure);
	return 0;
}

static void pool_is_registered(struct rdma_link *link)
{
	link->has_pool = true;
	report_registered(link);
}

int rdma_link_expose_pool(struct link *base, struct pool *pool)
{
	struct rdma_link *link = rdma_link_of(base);

	link->exposed_pool = pool;
	rdma_link_advance(link);
	return link->has_pool ? 0 : -EINPROGRESS;
}

static int register_piece(struct rdma_link *link)
{
	struct registration *registration = link->registering;
	struct piece *piece = &registration->pieces[registration->current];
	const struct region *region = registration->region;
	size_t start = registration->current * REGION_PIECE_SIZE;

	/* No new link would follow a failure here, as one does every other. */
	for (unsigned i = 0; i < PIECE_ATTEMPTS && !piece->memory; i++)
		piece->memory = rdma_register(
			link->domain, region->base + start,
			MIN(region->size - start, REGION_PIECE_SIZE + NET_TRANSFER_MAX),
			RDMA_ACCESS_REMOTE);
	piece->error = piece->memory ? 0 : -errno;
	return 0;
}

static void piece_was_tried(struct rdma_link *link)
{
	link->registering->pieces[link->registering->current].state = PIECE_TRIED;
	report_registered(link);
}

static int deregister(struct rdma_link *link)
{
	for (size_t i = 0; i < link->registering->count; i++)
		rdma_destroy(ibv_dereg_mr, link->registering->pieces[i].memory);
	return 0;
}

static void registration_free(struct rdma_link *link)
{
	struct registration *registration = link->registering;
	struct region *region = registration->region;

	list_remove(&registration->region_link);
	list_remove(&registration->link_link);
	free(registration);
	if (region->forgotten && !region_is_registered(region))
		region->forgotten->done(region->forgotten);
}

const struct rdma_step *rdma_regions_next_step(struct rdma_link *link)
{
	static const struct rdma_step adding_pool = {register_pool, pool_is_registered};
	static const struct rdma_step adding_piece = {register_piece, piece_was_tried};
	static const struct rdma_step dropping = {deregister, registration_free};
	bool is_open = link->state == RDMA_LINK_OPEN;

	if (is_open && link->exposed_pool && !link->has_pool)
		return &adding_pool;
	list_for_each(registration, &link->registrations, struct registration, link_link) {
		link->registering = registration;
		/* Even for a forgotten region, since the link's owner waits to hear. */
		for (size_t i = 0; is_open && i < registration->count; i++) {
			if (registration->pieces[i].state == PIECE_WANTED) {
				registration->current = i;
				return &adding_piece;
			}
		}
		if (registration->region->forgotten || link->state == RDMA_LINK_CLOSED)
			return &dropping;
	}
	return NULL;
}

static struct registration *registration_get(struct rdma_link *link, struct region *region)
{
	list_for_each(known, &region->registrations, struct registration, region_link)
		if (known->link == link)
			return known;

	size_t count = region->size / REGION_PIECE_SIZE + 1;
	struct registration *added = xcalloc(1, sizeof(*added) + count * sizeof(struct piece));

	added->link = link;
	added->region = region;
	added->count = count;
	list_append(&region->registrations, &added->region_link);
	list_append(&link->registrations, &added->link_link);
	return added;
}

int rdma_link_expose(struct link *base, struct region *region, void *data, uint32_t tag,
                     struct remote_buffer *remote, struct failure *failure)
{
	struct rdma_link *link = rdma_link_of(base);
	const struct ibv_mr *memory = link->pool_region;

	if (region) {
		size_t index = (size_t)((char *)data - region->base) / REGION_PIECE_SIZE;
		struct piece *piece = &registration_get(link, region)->pieces[index];

		if (piece->state != PIECE_TRIED) {
			piece->state = PIECE_WANTED;
			rdma_link_advance(link);
			return -EINPROGRESS;
		}
		if (!piece->memory)
			return rdma_fail_on(link->id->verbs, "register a program's buffer",
			                    piece->error, failure);
		memory = piece->memory;
	}
	*remote = (struct remote_buffer){(uintptr_t)data, memory->rkey};
	return 0;
}

void rdma_region_forget(struct region *region)
{
	list_for_each(registration, &region->registrations, struct registration, region_link)
		rdma_link_advance(registration->link);
}
