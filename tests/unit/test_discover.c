/* Which of a server's addresses a client dials. The linker puts in the two functions below. */
#include <stdio.h>

#include "client/discover.h"
#include "net/rdma/rdma.h"
#include "unit/unit.h"

static struct rdma_port_info port = {.is_reliable = true, .address_count = 1};
static char dialled[256];

unsigned __wrap_transport_rdma_ports(struct rdma_port_info *ports, unsigned capacity);
unsigned __wrap_transport_rdma_ports(struct rdma_port_info *ports, unsigned capacity)
{
	ports[0] = port;
	return 1;
}

int __wrap_session_add_path(struct session *session, const struct url *url, unsigned flags);
int __wrap_session_add_path(struct session *session, const struct url *url, unsigned flags)
{
	size_t used = strlen(dialled);

	snprintf(dialled + used, sizeof(dialled) - used, "%s ", url->text);
	return 0;
}

static const char *discover(const char *subnet, const char *reached, const char *lines)
{
	struct failure failure;
	union address known;

	ck_assert_int_eq(subnet_parse(port.addresses, subnet, &failure), 0);
	ck_assert_int_eq(address_parse(&known, reached), 0);
	dialled[0] = '\0';
	discover_paths(NULL, &known, (struct span){lines, (uint32_t)strlen(lines)});
	return dialled;
}

#define TWO_PORTS "rdma://198.18.0.1\n+rdma://198.18.7.1\n+rdma://[fd00::1]\nrdma://198.18.1.1\n"

TEST(one_address_of_each_port_is_dialled_and_a_shared_subnet_decides)
{
	ck_assert_str_eq(discover("198.18.7.2/24", "198.18.0.1", TWO_PORTS),
	                 "rdma://198.18.7.1 rdma://198.18.1.1 ");
	ck_assert_str_eq(discover("fd00::2/64", "198.18.0.1", TWO_PORTS),
	                 "rdma://[fd00::1] rdma://198.18.1.1 ");
}

TEST(across_routers_the_address_that_was_reached_is_dialled_or_else_the_first)
{
	ck_assert_str_eq(discover("198.19.0.2/24", "198.18.7.1", TWO_PORTS),
	                 "rdma://198.18.7.1 rdma://198.18.1.1 ");
	ck_assert_str_eq(discover("198.19.0.2/24", "198.18.9.1", TWO_PORTS),
	                 "rdma://198.18.0.1 rdma://198.18.1.1 ");
}

TEST(names_and_addresses_that_lead_back_here_are_never_dialled)
{
	ck_assert_str_eq(
		discover("127.0.0.2/8", "198.18.0.1",
	                 "+\n\ntcp://store\ntcp://0.0.0.0\nrdma://198.18.0.1\n+rdma://127.0.0.1"),
		"rdma://198.18.0.1 ");
}

TEST(device_without_reliable_connections_dials_only_tcp)
{
	port.is_reliable = false;
	ck_assert_str_eq(discover("198.18.0.2/24", "198.18.0.1", TWO_PORTS "tcp://198.18.1.1"),
	                 "tcp://198.18.1.1 ");
}
