/* What the files of the TCP transport share.
 *
 * The dialler opens with TCP_MAGIC and its intro. After that both directions carry frames, each a
 * header and perhaps a payload. The header is little-endian: a 32-bit word with the kind in its top
 * byte and the length below, a 32-bit tag and a 64-bit offset. */
#pragma once

#include "net/tcp/tcp.h"

#define TCP_MAGIC "plaitfs\1"
#define TCP_MAGIC_SIZE (sizeof(TCP_MAGIC) - 1)
#define TCP_PREAMBLE_SIZE (TCP_MAGIC_SIZE + LINK_INTRO_SIZE)
#define TCP_HEADER_SIZE 16u
#define TCP_LENGTH_BITS 24
#define TCP_MESSAGE_FRAME_MAX (TCP_HEADER_SIZE + NET_MESSAGE_MAX)
#define TCP_PULLS_MAX 32u /* unanswered on one link */
#define TCP_SEGMENTS_MAX 32u
#define TCP_STAGING_SIZE (256 * KIB)

enum tcp_frame_kind {
	TCP_FRAME_MESSAGE = 1, /* either way; the tag and offset are zero */
	TCP_FRAME_PUSH,        /* to the dialler: bytes for a buffer of its own */
	TCP_FRAME_PULL,        /* to the dialler, with no payload: asks for `length` bytes */
	TCP_FRAME_PULLED,      /* from the dialler: answers the oldest pull, and echoes it */
};

struct tcp_frame {
	enum tcp_frame_kind kind;
	uint32_t length, tag;
	uint64_t offset;
};

/* A frame other than a message, on its way out. Its payload stays in the pool. */
struct tcp_segment {
	struct tcp_frame frame;
	uint8_t header[TCP_HEADER_SIZE];
	struct transfer *transfer; /* NULL for TCP_FRAME_PULLED */
	uint64_t position;         /* how many bytes of messages go before it */
	size_t sent;               /* of the header and payload */
};

struct tcp_output {
	/* Framed messages. bytes[start] is the first unsent one, and is at `position` in all. */
	uint8_t *bytes;
	size_t start, end, capacity;
	uint64_t position;

	struct tcp_segment segments[TCP_SEGMENTS_MAX];
	unsigned first_segment, segment_count;
	struct tcp_frame owed[TCP_PULLS_MAX]; /* pulls that are not yet segments */
	unsigned first_owed, owed_count;

	/* Transfers. A push waits, is a segment, then is finished; a pull waits, is a segment, then
	 * is asked. */
	struct list waiting_pushes, waiting_pulls, asked, finished;
	unsigned pull_count; /* segments and asked */

	bool watched; /* for EPOLLOUT */
	bool full;    /* the socket took less than it was offered */
	bool refused; /* reserve() returned NULL */
	int error;    /* left for the input to report, after what the peer had sent */
};

struct tcp_input {
	struct tcp_frame bulk; /* what is still to come of a payload, while in_bulk */
	bool in_bulk;
	bool bulk_likely;
	bool heard;
	size_t partial_length;
	uint8_t partial[TCP_MESSAGE_FRAME_MAX]; /* the start of a frame */
};

enum tcp_state {
	TCP_LINK_CONNECTING,
	TCP_LINK_OPEN,
	TCP_LINK_FAILED,
	TCP_LINK_CLOSED
};

struct tcp_transport {
	struct transport base;
	uint8_t *staging; /* every link receives its messages here */
};

struct tcp_link {
	struct link base;
	struct tcp_transport *transport;
	enum tcp_state state;
	bool dialled;
	unsigned holds; /* the owner's, and one for each handler on the stack */
	struct watch watch;
	struct task flush;
	struct tcp_output out;
	struct tcp_input in;
};

struct tcp_connect_request {
	struct connect_request base;
	int fd;
};

extern const struct transport_ops tcp_ops;

static inline struct tcp_link *tcp_link_of(struct link *link)
{
	return container_of(link, struct tcp_link, base);
}

/* tcp.c. Any event may close the link, so a handler holds it and checks its state afterwards. */
/* Returns a socket of the transport's class, which those accepted from it inherit, or -errno. */
int tcp_socket(const struct transport *transport, int family);
void tcp_link_get(struct tcp_link *link);
void tcp_link_put(struct tcp_link *link);
void tcp_link_fail(struct tcp_link *link, int error, const char *reason);
void tcp_link_fail_socket(struct tcp_link *link, int error);
/* The dialler's memory for a frame. NULL means that the link has failed. */
uint8_t *tcp_link_locate(struct tcp_link *link, const struct tcp_frame *frame);

/* listen.c */
int tcp_listen(struct transport *transport, const union address *address,
               void (*on_connect)(void *owner, struct connect_request *connect_request),
               void *owner, struct listener **listener, struct failure *failure);
void tcp_unlisten(struct listener *listener);

/* send.c. Only the dialler has an intro. */
void tcp_output_init(struct tcp_link *link, const struct link_intro *intro);
/* Offers the socket a server's last messages, and ends every transfer. */
void tcp_output_close(struct tcp_link *link);
void tcp_output_schedule(struct tcp_link *link);
void tcp_output_ready(struct tcp_link *link);
/* Queues the answer to a pull. Returns false if the peer has too many unanswered. */
bool tcp_output_owe(struct tcp_link *link, const struct tcp_frame *pull);
void *tcp_reserve(struct link *link);
void tcp_send(struct link *link, size_t length);
void tcp_transfer(struct link *link, struct transfer *transfer);

/* receive.c */
void tcp_input_ready(struct tcp_link *link);
