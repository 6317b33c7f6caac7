/* Both ends of a link on one loop: over TCP on loopback, or over RDMA inside scripts/guest. */
#pragma once

#include "net/transport.h"
#include "unit/unit.h"

#define LINKS_POOL_SIZE (4 * MIB)
#define LINKS_TAG 7u

/* Tests of one transport alone. */
#define TCP_TEST_LOOP(name, count) TEST_LOOP(name, links_use_rdma() ? 0 : (count))
#define TCP_TEST(name) TCP_TEST_LOOP(name, 1)
#define RDMA_TEST(name) TEST_WITH(name, links_use_rdma(), 120)

enum link_event {
	EVENT_NONE,
	EVENT_ESTABLISHED,
	EVENT_RECEIVED,
	EVENT_DONE,
	EVENT_FAILED
};

struct end {
	struct transport *transport;
	struct pool *pool;
	uint8_t *memory;
	struct link *link;
	enum link_event close_on;

	struct fence fence;
	bool established, is_fencing;
	unsigned sent, received, done, cancelled, writable, registered;
	size_t last_length;
	int error;
	struct failure failure;
	void (*on_received)(struct end *end);
};

struct links {
	struct loop *loop;
	struct listener *listener;
	union address address, from;
	struct connect_request *connect_request;
	unsigned descriptors;
	struct end client, server;
};

struct test_transfer {
	struct transfer transfer;
	struct end *end;
};

extern const struct link_intro links_intro;

bool links_use_rdma(void);
bool links_use_iwarp(void);
/* "rxe" or "siw", with which the names of the guest's devices begin. */
const char *links_driver(void);
/* The server's address on the first rail, or loopback, with a free port. */
union address links_address(int family);
unsigned open_descriptors(void);

void links_init(struct links *links);
/* Fails the test if a descriptor is left. */
void links_fini(struct links *links);
int links_listen(struct links *links, const union address *address, struct failure *failure);
void links_unlisten(struct links *links);
/* An error is also kept in the end, as if its link had failed. */
int links_dial(struct links *links);
int links_accept(struct links *links);
/* Dials and accepts, first listening if nothing does. */
void links_establish(struct links *links);
/* The same, and then exposes the client's pool. */
void links_connect(struct links *links);
/* Closes both ends, waits for their fences, and forgets what they saw. */
void links_reset(struct links *links);

/* Runs one turn, and returns the deadline of a wait that began with 0. Fails the test after it. */
uint64_t links_turn(struct links *links, uint64_t deadline_ns, const char *awaited);
#define links_run_until(links, condition)           \
	for (uint64_t deadline_ = 0; !(condition);) \
	deadline_ = links_turn(links, deadline_, #condition)

void end_close(struct end *end);
struct remote_buffer end_expose(struct end *end);
/* Sends the next numbered message, which the other end checks. False if there is no room. */
bool end_send(struct end *end, size_t length);
void end_transfer(struct end *end, struct test_transfer *transfer, enum bulk_direction direction,
                  struct remote_buffer remote, size_t offset, size_t length);
/* Moves bytes between the same offsets of the two pools. */
void links_transfer(struct links *links, struct test_transfer *transfer,
                    enum bulk_direction direction, size_t offset, size_t length);
