/* Registering a region with a device. Pinning takes time on the loop, so it is done a piece at a
 * time, at first use. The pieces overlap, so that any transfer lies within one. */
#include <stdlib.h>

#include "net/rdma/internal.h"

struct registration {
	struct list region_link, device_link;
	struct rdma_device *device;
	size_t count;
	struct ibv_mr *pieces[];
};

static struct registration *registration_get(struct rdma_device *device, struct region *region)
{
	list_for_each(known, &region->registrations, struct registration, region_link)
		if (known->device == device)
			return known;

	size_t count = region->size / REGION_PIECE_SIZE + 1;
	struct registration *added = xcalloc(1, sizeof(*added) + count * sizeof(struct ibv_mr *));

	added->device = device;
	added->count = count;
	list_append(&region->registrations, &added->region_link);
	list_append(&device->registrations, &added->device_link);
	return added;
}

static void registration_free(struct registration *registration)
{
	for (size_t i = 0; i < registration->count; i++)
		if (registration->pieces[i])
			ibv_dereg_mr(registration->pieces[i]);
	list_remove(&registration->region_link);
	list_remove(&registration->device_link);
	free(registration);
}

int rdma_region_expose(struct link *link, struct region *region, void *data,
                       struct remote_buffer *remote, struct failure *failure)
{
	struct rdma_device *device = rdma_link_of(link)->device;
	size_t index = (size_t)((char *)data - region->base) / REGION_PIECE_SIZE;
	size_t start = index * REGION_PIECE_SIZE;
	struct ibv_mr **piece = &registration_get(device, region)->pieces[index];

	if (!*piece)
		*piece = ibv_reg_mr(device->domain, region->base + start,
		                    MIN(region->size - start, REGION_PIECE_SIZE + NET_TRANSFER_MAX),
		                    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
		                            IBV_ACCESS_REMOTE_READ);
	if (!*piece)
		return rdma_fail_on(device->verbs, "register a program's buffer", -errno, failure);
	*remote = (struct remote_buffer){(uintptr_t)data, (*piece)->rkey};
	return 0;
}

void rdma_region_forget(struct region *region)
{
	list_for_each(registration, &region->registrations, struct registration, region_link)
		registration_free(registration);
}

void rdma_device_forget_regions(struct rdma_device *device)
{
	list_for_each(registration, &device->registrations, struct registration, device_link)
		registration_free(registration);
}
