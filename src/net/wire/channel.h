/* Frames over a link, under credits and perhaps encrypted: what the two ends of a connection have
 * in common. */
#pragma once

#include "net/wire/credit.h"
#include "net/wire/frame.h"
#include "net/wire/tls.h"

struct channel {
	struct link *link;
	struct credits credits;
	bool open;             /* the handshake is over, so messages cost credits */
	bool full;             /* the link has no room until it says `writable` */
	void *room;            /* that the link has given for the next message */
	struct tls *tls;       /* while it runs */
	struct cipher *cipher; /* from then on */
};

/* What a peer did wrong, as in "it ...", if an encrypted message or transfer is not authentic. */
extern const char channel_damage[];

void channel_open(struct channel *channel);
/* The channel may be used again at once. */
void channel_close(struct channel *channel, struct fence *fence);

static inline bool channel_can_send(const struct channel *channel)
{
	return !channel->full && (!channel->open || credits_can_send(&channel->credits));
}

/* With true, the next frame is sure to be sent. It must follow at once. */
bool channel_reserve(struct channel *channel);
/* Sends the frame, with `tail` after its body. Returns false, having sent nothing, for want of a
 * credit or of room. */
bool channel_send_with(struct channel *channel, struct frame *frame, const void *tail,
                       size_t tail_length);
/* Sends a frame that is only a type and a body. */
bool channel_send(struct channel *channel, enum frame_type type, const void *body, size_t length);
/* Call when there is nothing else to send. */
void channel_return_credits(struct channel *channel);

/* Takes the peer's flight of TLS and sends ours, once channel->tls is set. Returns false if the
 * connection must end. */
bool channel_step_tls(struct channel *channel, struct reader flight);

/* Returns NULL, or what the peer did wrong, as in "it ...". The frame's body is in `message` or in
 * `plain`. */
const char *channel_receive(struct channel *channel, const void *message, size_t length,
                            uint8_t plain[NET_MESSAGE_MAX], struct frame *frame);
