#include "client/discover.h"

#include <stdlib.h>

#include "net/rdma/rdma.h"

struct machine {
	struct rdma_port_info ports[RDMA_PORTS_MAX];
	unsigned port_count;
	bool has_rdma;
};

/* Only numeric addresses, and none that would lead back to this machine. */
static bool parse_usable(struct url *url, const char *text, const struct machine *machine)
{
	union address numeric;
	struct failure ignored;

	return !url_parse(url, text, &ignored) && !address_parse(&numeric, url->host) &&
	       !address_is_loopback(&numeric) && !address_is_wildcard(&numeric) &&
	       !url_resolve(url, &ignored) && (url->scheme != SCHEME_RDMA || machine->has_rdma);
}

/* Best is an address in the subnet of a port here, and next one that is known to have a route. */
static int rank_of(const union address *address, const struct machine *machine,
                   const union address *known)
{
	for (unsigned i = 0; i < machine->port_count; i++)
		for (unsigned j = 0; j < machine->ports[i].address_count; j++)
			if (subnet_contains(&machine->ports[i].addresses[j], address))
				return 3;
	return address_same_host(address, known) ? 2 : 1;
}

/* Takes a line, and those after it that begin with "+", which are other addresses of its port. */
static void add_best(struct session *session, char **lines, const struct machine *machine,
                     const union address *known)
{
	struct url best, url;
	int best_rank = 0;

	do {
		const char *line = strsep(lines, "\n");
		int rank = parse_usable(&url, line + (*line == '+'), machine)
		                   ? rank_of(url.addresses, machine, known)
		                   : 0;

		if (rank > best_rank) {
			best = url;
			best_rank = rank;
		}
	} while (*lines && **lines == '+');
	if (best_rank)
		session_add_path(session, &best, PATH_TENTATIVE);
}

const char *discover_paths(struct session *session, const union address *known, struct span urls)
{
	if (address_is_loopback(known))
		return "the server was reached over loopback";

	char *text = xcalloc(1, urls.length + 1), *lines = memcpy(text, urls.at, urls.length);
	struct machine machine = {0};

	machine.port_count = transport_rdma_ports(machine.ports, RDMA_PORTS_MAX);
	for (unsigned i = 0; i < machine.port_count; i++)
		machine.has_rdma |= machine.ports[i].is_reliable;
	while (lines)
		add_best(session, &lines, &machine, known);
	free(text);
	if (machine.has_rdma)
		return "the server names no RDMA address";
	return machine.port_count ? "this machine's RDMA device has no reliable connections"
	                          : "this machine has no RDMA device";
}
