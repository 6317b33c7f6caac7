/* The header of every message, as docs/protocol.md lays it out. */
#pragma once

#include "net/transport.h"
#include "net/wire/cipher.h"
#include "util/cursor.h"

#define FRAME_HEADER_MAX (NET_MESSAGE_MAX - NET_BODY_MAX)
#define FRAME_SEQUENCE_MAX (UINT64_MAX >> 1)
#define STANDING_SLOT 0u /* the others run from 1 to the queue depth */

enum frame_type {
	/* The handshake runs in lock step, and uses no credits. */
	FRAME_HELLO = 1,
	FRAME_CHALLENGE,
	FRAME_PROOF,
	FRAME_WELCOME,
	/* The server's final message, in the handshake or later. An empty one means: dial again. */
	FRAME_REFUSE,
	FRAME_REQUEST,
	FRAME_REPLY,
	FRAME_CREDIT,
	FRAME_PING,
	FRAME_PONG,
	FRAME_GOODBYE,
	FRAME_TLS, /* in the handshake */
	FRAME_TYPE_END
};

enum frame_flag {
	FRAME_KEEP = BIT(0),
	FRAME_REDO = BIT(1),
};

enum frame_outcome {
	OUTCOME_SERVED,
	OUTCOME_UNKNOWN,   /* it was running when the server died */
	OUTCOME_TOO_LARGE, /* its bulk buffer is over the transfer limit, and it has not run */
	OUTCOME_COUNT
};

struct frame {
	enum frame_type type;
	uint16_t credits;

	/* Requests and replies. */
	uint16_t slot;
	uint32_t attempt;
	uint64_t sequence;
	uint32_t bulk_length;
	/* Requests. */
	uint8_t flags;
	enum bulk_direction direction;
	struct remote_buffer buffer;
	/* Replies. */
	enum frame_outcome outcome;

	/* What follows the header: NET_BODY_MAX bytes at most. */
	const void *body;
	size_t body_length;

	/* On an encrypted connection. The channel sets a received message's number. */
	uint64_t number;
	uint8_t transfer_tag[CIPHER_TAG_SIZE];
};

/* Whether it is the one, of a request and its reply, that vouches for their bulk data. */
static inline bool frame_has_transfer_tag(const struct frame *frame)
{
	return frame->type == FRAME_REPLY ? frame->bulk_length > 0
	                                  : frame->direction == BULK_TO_SERVER;
}

/* Writes the header and the body. */
void frame_write(struct writer *writer, const struct frame *frame);
/* The body stays in `message`. Returns -EPROTO for anything that frame_write() would not write. */
int frame_read(struct frame *frame, const void *message, size_t length);
