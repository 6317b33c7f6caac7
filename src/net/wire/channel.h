/* Frames over a link, under credits: what the two ends of a connection have in common. */
#pragma once

#include "net/wire/credit.h"
#include "net/wire/frame.h"

struct channel {
	struct link *link;
	struct credits credits;
	bool open; /* the handshake is over, so messages cost credits */
	bool full; /* the link has no room until it says `writable` */
};

void channel_open(struct channel *channel);
/* The channel may be used again at once. */
void channel_close(struct channel *channel, struct fence *fence);

static inline bool channel_can_send(const struct channel *channel)
{
	return !channel->full && (!channel->open || credits_can_send(&channel->credits));
}

/* Sends the frame, with `tail` after its body. Returns false, having sent nothing, for want of a
 * credit or of room. */
bool channel_send_with(struct channel *channel, struct frame *frame, const void *tail,
                       size_t tail_length);
/* Sends a frame that is only a type and a body. */
bool channel_send(struct channel *channel, enum frame_type type, const void *body, size_t length);
/* Call when there is nothing else to send. */
void channel_return_credits(struct channel *channel);

/* Returns NULL, or what the peer did wrong, as in "it ...". */
const char *channel_receive(struct channel *channel, const void *message, size_t length,
                            struct frame *frame);
