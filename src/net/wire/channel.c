#include "net/wire/channel.h"

const char channel_damage[] = "sent data that was changed on its way";

void channel_open(struct channel *channel)
{
	credits_init(&channel->credits, channel->link->window, channel->link->peer_window);
	channel->open = true;
}

void channel_close(struct channel *channel, struct fence *fence)
{
	struct link *link = channel->link;

	tls_free(channel->tls);
	cipher_free(channel->cipher);
	*channel = (struct channel){0};
	link->ops->close(link, fence);
}

bool channel_reserve(struct channel *channel)
{
	if (!channel->room && channel_can_send(channel)) {
		channel->room = channel->link->ops->reserve(channel->link);
		channel->full = !channel->room;
	}
	return channel->room;
}

static void seal_message(struct cipher_direction *out, const struct frame *frame,
                         struct writer *writer)
{
	uint8_t tag[CIPHER_TAG_SIZE];

	if (frame_has_transfer_tag(frame))
		write_bytes(writer, frame->transfer_tag, CIPHER_TAG_SIZE);
	cipher_seal(&out->messages, out->message_count++, writer->start, writer->start,
	            writer->length, tag);
	write_bytes(writer, tag, sizeof(tag));
}

bool channel_send_with(struct channel *channel, struct frame *frame, const void *tail,
                       size_t tail_length)
{
	if (!channel_reserve(channel))
		return false;

	struct writer writer = writer_of(channel->room, NET_MESSAGE_MAX);

	channel->room = NULL;
	frame->credits = channel->open ? (uint16_t)credits_spend(&channel->credits) : 0;
	frame_write(&writer, frame);
	write_bytes(&writer, tail, tail_length);
	if (channel->cipher)
		seal_message(&channel->cipher->out, frame, &writer);
	REQUIRE(!writer.failed);
	channel->link->ops->send(channel->link, writer.length);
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

bool channel_step_tls(struct channel *channel, struct reader flight)
{
	uint8_t body[TLS_FLIGHT_MAX];
	struct writer answer = writer_of(body, sizeof(body));
	struct cipher *cipher = NULL;
	bool works = !tls_step(channel->tls, flight, &answer, &cipher) &&
	             (!answer.length || channel_send(channel, FRAME_TLS, body, answer.length));

	if (cipher) {
		tls_free(channel->tls);
		channel->tls = NULL;
		channel->cipher = cipher;
	}
	return works;
}

static bool take_transfer_tag(struct frame *frame)
{
	if (!frame_has_transfer_tag(frame))
		return true;
	if (frame->body_length < CIPHER_TAG_SIZE)
		return false;
	frame->body_length -= CIPHER_TAG_SIZE;
	memcpy(frame->transfer_tag, (const uint8_t *)frame->body + frame->body_length,
	       CIPHER_TAG_SIZE);
	return true;
}

const char *channel_receive(struct channel *channel, const void *message, size_t length,
                            uint8_t plain[NET_MESSAGE_MAX], struct frame *frame)
{
	struct cipher_direction *in = channel->cipher ? &channel->cipher->in : NULL;

	if (in) {
		if (length < CIPHER_TAG_SIZE)
			return channel_damage;
		length -= CIPHER_TAG_SIZE;
		if (!cipher_open(&in->messages, in->message_count, message, plain, length,
		                 (const uint8_t *)message + length))
			return channel_damage;
		message = plain;
	}
	if (frame_read(frame, message, length) || (in && !take_transfer_tag(frame)))
		return "sent a malformed message";
	frame->number = in ? in->message_count++ : 0;
	switch (channel->open ? credits_receive(&channel->credits, frame->credits) : 0) {
	case 0:
		return NULL;
	case -ENOBUFS:
		return "sent a message without a credit";
	default:
		return "returned more credits than it was owed";
	}
}
