#include "net/wire/channel.h"

void channel_open(struct channel *channel)
{
	credits_init(&channel->credits, channel->link->window, channel->link->peer_window);
	channel->open = true;
}

void channel_close(struct channel *channel, struct fence *fence)
{
	struct link *link = channel->link;

	*channel = (struct channel){0};
	link->ops->close(link, fence);
}

bool channel_send_with(struct channel *channel, struct frame *frame, const void *tail,
                       size_t tail_length)
{
	struct link *link = channel->link;

	if (!channel_can_send(channel))
		return false;

	struct writer writer = writer_of(link->ops->reserve(link), NET_MESSAGE_MAX);

	if (!writer.start) {
		channel->full = true;
		return false;
	}
	frame->credits = channel->open ? (uint16_t)credits_spend(&channel->credits) : 0;
	frame_write(&writer, frame);
	write_bytes(&writer, tail, tail_length);
	REQUIRE(!writer.failed);
	link->ops->send(link, writer.length);
	return true;
}

bool channel_send(struct channel *channel, enum frame_type type, const void *body, size_t length)
{
	struct frame frame = {.type = type, .body = body, .body_length = length};

	return channel_send_with(channel, &frame, NULL, 0);
}

void channel_return_credits(struct channel *channel)
{
	if (channel->open && credits_are_due(&channel->credits))
		channel_send(channel, FRAME_CREDIT, NULL, 0);
}

const char *channel_receive(struct channel *channel, const void *message, size_t length,
                            struct frame *frame)
{
	if (frame_read(frame, message, length))
		return "sent a malformed message";
	switch (channel->open ? credits_receive(&channel->credits, frame->credits) : 0) {
	case 0:
		return NULL;
	case -ENOBUFS:
		return "sent a message without a credit";
	default:
		return "returned more credits than it was owed";
	}
}
