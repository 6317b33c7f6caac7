/* Describes this machine's RDMA ports, and finds the network interface and addresses of each. */
#include <glob.h>
#include <ifaddrs.h>
#include <limits.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "net/rdma/internal.h"

#define GIDS_MAX 512

unsigned rdma_device_count(void)
{
	int count = 0;
	struct ibv_device **devices = ibv_get_device_list(&count);

	if (!devices)
		return 0;
	ibv_free_device_list(devices);
	return (unsigned)count;
}

static bool read_word(const char *path, char *word, int size)
{
	FILE *file = fopen(path, "re");
	bool found = file && fgets(word, size, file);

	if (file)
		fclose(file);
	word[found ? strcspn(word, "\n") : 0] = '\0';
	return found;
}

static unsigned prefix_length(const struct sockaddr *netmask)
{
	union address mask = rdma_address_of(netmask);
	unsigned bits = 0;

	if (mask.any.sa_family == AF_INET)
		return (unsigned)__builtin_popcount(mask.v4.sin_addr.s_addr);
	for (size_t i = 0; i < ARRAY_SIZE(mask.v6.sin6_addr.s6_addr); i++)
		bits += (unsigned)__builtin_popcount(mask.v6.sin6_addr.s6_addr[i]);
	return bits;
}

static void add_addresses(struct rdma_port_info *port, const char *name, struct ifaddrs *all)
{
	bool bare = !port->address_count;

	for (struct ifaddrs *at = all; at; at = at->ifa_next) {
		int family = at->ifa_addr ? at->ifa_addr->sa_family : AF_UNSPEC;
		size_t length = strcspn(at->ifa_name, ":"); /* An alias is "eth0:1". */

		if ((family != AF_INET && family != AF_INET6) || length != strlen(name) ||
		    strncmp(at->ifa_name, name, length))
			continue;

		union address address = rdma_address_of(at->ifa_addr);
		bool skip = family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&address.v6.sin6_addr);

		for (unsigned i = 0; i < port->address_count; i++)
			skip |= address_same_host(&port->addresses[i].address, &address);
		if (!skip && port->address_count < ARRAY_SIZE(port->addresses))
			port->addresses[port->address_count++] =
				(struct subnet){address, prefix_length(at->ifa_netmask)};
	}
	if (!port->interface[0] || (bare && port->address_count))
		snprintf(port->interface, sizeof(port->interface), "%s", name);
}

/* A member of a bond has no address of its own. */
static void add_interface(struct rdma_port_info *port, const char *name, struct ifaddrs *all)
{
	char path[PATH_MAX], bond[PATH_MAX];

	add_addresses(port, name, all);
	snprintf(path, sizeof(path), "/sys/class/net/%s/master/bonding/..", name);
	if (realpath(path, bond))
		add_addresses(port, strrchr(bond, '/') + 1, all);
}

/* On Ethernet each GID names its interface, which may be a VLAN or a bond. */
static void add_gid_interfaces(struct rdma_port_info *port, struct ibv_context *verbs,
                               struct ifaddrs *all)
{
	struct ibv_gid_entry *gids = xcalloc(GIDS_MAX, sizeof(*gids));
	ssize_t count = ibv_query_gid_table(verbs, gids, GIDS_MAX, 0);
	char name[IF_NAMESIZE];

	for (ssize_t i = 0; i < count; i++)
		if (gids[i].port_num == port->port && if_indextoname(gids[i].ndev_ifindex, name))
			add_interface(port, name, all);
	free(gids);
}

/* IP over InfiniBand interfaces belong to the same PCI function, and count ports from 0. */
static void add_sibling_interfaces(struct rdma_port_info *port, const char *sysfs,
                                   struct ifaddrs *all)
{
	char path[PATH_MAX], number[16];
	glob_t found;

	snprintf(path, sizeof(path), "%s/device/net/*", sysfs);
	if (glob(path, 0, NULL, &found))
		return;
	for (size_t i = 0; i < found.gl_pathc; i++) {
		snprintf(path, sizeof(path), "%s/dev_port", found.gl_pathv[i]);
		if (read_word(path, number, sizeof(number)) &&
		    strtoul(number, NULL, 10) + 1 == port->port)
			add_interface(port, strrchr(found.gl_pathv[i], '/') + 1, all);
	}
	globfree(&found);
}

static bool describe_port(struct ibv_context *verbs, const struct ibv_device_attr *limits,
                          uint8_t number, struct ifaddrs *all, struct rdma_port_info *port)
{
	struct ibv_device *device = verbs->device;
	struct ibv_port_attr state;

	if (ibv_query_port(verbs, number, &state))
		return false;
	*port = (struct rdma_port_info){
		.port = number,
		.active = state.state == IBV_PORT_ACTIVE,
		.is_reliable = limits->max_qp_rd_atom > 0 &&
	                       (device->transport_type == IBV_TRANSPORT_IB ||
	                        device->transport_type == IBV_TRANSPORT_IWARP),
		.fabric = state.link_layer == IBV_LINK_LAYER_ETHERNET ? "RoCE" : "InfiniBand",
		.mtu = 128u << state.active_mtu,
	};
	if (device->transport_type == IBV_TRANSPORT_IWARP)
		port->fabric = "iWARP";
	snprintf(port->device, sizeof(port->device), "%s", ibv_get_device_name(device));
	if (!port->is_reliable)
		return true;
	add_gid_interfaces(port, verbs, all);
	if (!port->interface[0])
		add_sibling_interfaces(port, device->ibdev_path, all);
	return true;
}

unsigned transport_rdma_ports(struct rdma_port_info *ports, unsigned capacity)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ifaddrs *all = NULL;
	unsigned count = 0;

	if (!devices)
		return 0;
	if (getifaddrs(&all))
		all = NULL;
	for (struct ibv_device **device = devices; *device; device++) {
		struct ibv_context *verbs = ibv_open_device(*device);
		struct ibv_device_attr limits;

		if (!verbs)
			continue;
		if (ibv_query_device(verbs, &limits) == 0)
			for (unsigned i = 1; i <= limits.phys_port_cnt && count < capacity; i++)
				count += describe_port(verbs, &limits, (uint8_t)i, all,
				                       &ports[count]);
		ibv_close_device(verbs);
	}
	if (all)
		freeifaddrs(all);
	ibv_free_device_list(devices);
	return count;
}
