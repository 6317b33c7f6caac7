/* The checks of this machine's RDMA ports, and of how its rails are routed. */
#include <glob.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/view/findings.h"
#include "net/rdma/rdma.h"

#define FIRST_TABLE 101u

static bool port_is_usable(const struct rdma_port_info *port)
{
	return port->active && port->address_count;
}

static void check_port(struct findings *findings, const struct rdma_port_info *port,
                       enum verdict bad)
{
	bool infiniband = !strcmp(port->fabric, "InfiniBand");
	char name[128], cure[160], address[ADDRESS_TEXT_MAX];

	snprintf(name, sizeof(name), "%s port %u (%s)", port->device, port->port, port->fabric);
	if (!port->is_reliable) {
		findings_add(
			findings, "rdma", VERDICT_WARNING,
			"mount over TCP, which needs no change, or add an InfiniBand, RoCE or "
			"iWARP card",
			"%s has no reliable connections, as with EFA, so plaitfs cannot use it",
			port->device);
	} else if (!port->active) {
		snprintf(cure, sizeof(cure), "check the cable, and %s%s",
		         infiniband ? "that a subnet manager such as opensm runs"
		                    : "run: ip link set up ",
		         infiniband ? "" : port->interface);
		findings_add(findings, "rdma", bad, cure, "%s is down", name);
	} else if (!*port->interface) {
		findings_add(findings, "rdma", bad,
		             infiniband ? "as root, run: modprobe ib_ipoib"
		                        : "move its interface into this network namespace",
		             "%s has no network interface", name);
	} else if (!port->address_count) {
		snprintf(cure, sizeof(cure), "as root, run: ip address add ADDRESS/BITS dev %s",
		         port->interface);
		findings_add(findings, "rdma", bad, cure, "%s has no IP address on %s", name,
		             port->interface);
	} else {
		findings_add(findings, "rdma", VERDICT_OK, NULL, "%s is up: %s on %s, MTU %u", name,
		             address_format(&port->addresses[0].address, address), port->interface,
		             port->mtu);
	}
}

static unsigned size_of(const union address *address)
{
	return address->any.sa_family == AF_INET ? sizeof(struct in_addr) : sizeof(struct in6_addr);
}

static uint8_t *bytes_of(union address *address)
{
	return address->any.sa_family == AF_INET ? (uint8_t *)&address->v4.sin_addr
	                                         : address->v6.sin6_addr.s6_addr;
}

static void append_address(struct nlmsghdr *header, unsigned short type,
                           const union address *address)
{
	struct rtattr *attribute = (void *)((char *)header + header->nlmsg_len);

	*attribute = (struct rtattr){(unsigned short)RTA_LENGTH(size_of(address)), type};
	memcpy(RTA_DATA(attribute), address_bytes(address), size_of(address));
	header->nlmsg_len += attribute->rta_len;
}

/* The interface by which a packet would leave, or 0 if it would not. */
static unsigned route_between(const union address *from, const union address *to)
{
	struct {
		struct nlmsghdr header;
		struct rtmsg route;
		char attributes[1024];
	} message = {
		.header = {NLMSG_LENGTH(sizeof(struct rtmsg)), RTM_GETROUTE, NLM_F_REQUEST, 0, 0},
		.route.rtm_family = (unsigned char)from->any.sa_family,
	};
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
	unsigned index = 0;

	if (fd < 0)
		return 0;
	message.route.rtm_src_len = message.route.rtm_dst_len = (unsigned char)(8 * size_of(from));
	append_address(&message.header, RTA_SRC, from);
	append_address(&message.header, RTA_DST, to);
	if (send(fd, &message, message.header.nlmsg_len, 0) > 0 &&
	    recv(fd, &message, sizeof(message), 0) > 0 &&
	    message.header.nlmsg_type == RTM_NEWROUTE && message.route.rtm_type == RTN_UNICAST) {
		int left = (int)MIN(RTM_PAYLOAD(&message.header), sizeof(message.attributes));

		for (struct rtattr *at = (void *)message.attributes; RTA_OK(at, left);
		     at = RTA_NEXT(at, left))
			if (at->rta_type == RTA_OIF)
				memcpy(&index, RTA_DATA(at), sizeof(index));
	}
	close(fd);
	return index;
}

/* Asks the way to a neighbour in the subnet, passing over addresses of this machine. */
static bool leaves_by(const struct subnet *own, const char *interface)
{
	for (unsigned flip = 1; flip < 8; flip++) {
		union address peer = own->address;

		bytes_of(&peer)[size_of(&peer) - 1] ^= (uint8_t)flip;

		unsigned index =
			subnet_contains(own, &peer) ? route_between(&own->address, &peer) : 0;

		if (index)
			return index == if_nametoindex(interface);
	}
	return true;
}

static bool answers_arp_for_all(const char *interface)
{
	char *path = xasprintf("/proc/sys/net/ipv4/conf/%s/arp_ignore", interface);
	FILE *file = fopen(path, "re");
	bool is_off = file && fgetc(file) == '0';

	if (file)
		fclose(file);
	free(path);
	return is_off;
}

/* Linux routes by destination and answers ARP on any interface, so by default two rails in one
 * subnet share one cable. `table` is a number for a routing table of this rail's own. */
static void check_shared_subnet(struct findings *findings, const struct rdma_port_info *port,
                                const struct subnet *own, const struct rdma_port_info *other,
                                unsigned table)
{
	union address network = own->address;
	bool is_v4 = own->address.any.sa_family == AF_INET;
	char address[ADDRESS_TEXT_MAX], subnet[ADDRESS_TEXT_MAX], cure[400];

	for (unsigned bit = own->prefix_length; bit < 8 * size_of(&network); bit++)
		bytes_of(&network)[bit / 8] &= (uint8_t) ~(0x80u >> bit % 8);
	address_format(&network, subnet);
	address_format(&own->address, address);
	snprintf(cure, sizeof(cure),
	         "give each rail a subnet, or as root, run: ip %1$srule add from %2$s table %3$u; "
	         "ip %1$sroute add %5$s/%6$u dev %4$s table %3$u",
	         is_v4 ? "" : "-6 ", address, table, port->interface, subnet, own->prefix_length);
	if (!leaves_by(own, port->interface))
		findings_add(findings, "rails", VERDICT_WARNING, cure,
		             "%s and %s are in one subnet without source routing: packets from %s "
		             "leave by another rail",
		             port->interface, other->interface, address);
	if (is_v4 && answers_arp_for_all("all") && answers_arp_for_all(port->interface))
		findings_add(findings, "rails", VERDICT_WARNING,
		             "give each rail a subnet, or as root, run: sysctl "
		             "net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2",
		             "%s and %s are in one subnet without arp_ignore: the first draws "
		             "traffic that is meant for the second",
		             port->interface, other->interface);
}

/* The first of the port's subnets that the other rail is in too, or NULL. */
static const struct subnet *shared_subnet(const struct rdma_port_info *port,
                                          const struct rdma_port_info *other)
{
	if (!port->active || !other->active || !strcmp(port->interface, other->interface))
		return NULL;
	for (unsigned i = 0; i < port->address_count; i++)
		for (unsigned j = 0; j < other->address_count; j++)
			if (subnet_contains(&port->addresses[i], &other->addresses[j].address))
				return &port->addresses[i];
	return NULL;
}

static void check_rails(struct findings *findings, const struct rdma_port_info *ports,
                        unsigned count)
{
	for (unsigned i = 0; i < count; i++) {
		const struct subnet *shared = NULL;

		for (unsigned j = 0; j < count && !shared; j++)
			if ((shared = shared_subnet(&ports[i], &ports[j])))
				check_shared_subnet(findings, &ports[i], shared, &ports[j],
				                    FIRST_TABLE + i);
	}
}

static bool kernel_has_rdma_device(void)
{
	glob_t found;
	bool any = !glob("/sys/class/infiniband/*", 0, NULL, &found);

	globfree(&found);
	return any;
}

void check_rdma(struct findings *findings)
{
	struct rdma_port_info ports[RDMA_PORTS_MAX];
	unsigned count = transport_rdma_ports(ports, RDMA_PORTS_MAX);
	bool usable = false;

	if (!count && kernel_has_rdma_device())
		findings_add(findings, "rdma", VERDICT_FAILED,
		             "as root, run: apt-get install ibverbs-providers; modprobe ib_uverbs",
		             "the kernel has an RDMA device, but this program cannot open it");
	else if (!count)
		findings_add(
			findings, "rdma", VERDICT_WARNING,
			"load the card's driver (mlx5_ib, irdma...); rdma link should then list it",
			"there is no RDMA device, so only TCP will work");
	else if (access("/dev/infiniband/rdma_cm", R_OK | W_OK))
		findings_add(findings, "rdma", VERDICT_FAILED,
		             "as root, run: modprobe rdma_ucm; chmod 666 /dev/infiniband/rdma_cm",
		             "cannot open /dev/infiniband/rdma_cm: %s", error_text(errno));
	for (unsigned i = 0; i < count; i++)
		usable |= port_is_usable(&ports[i]);
	/* Beside a port that works, one that is down may simply be spare. */
	for (unsigned i = 0; i < count; i++)
		check_port(findings, &ports[i], usable ? VERDICT_WARNING : VERDICT_FAILED);
	check_rails(findings, ports, count);
}
