/* A TCP link's input. One call reads the rest of a bulk payload straight into the pool, and what
 * follows it into the transport's staging buffer, where messages are handed over in place. The link
 * itself keeps only an unfinished frame. A frame that breaks the rules fails the link. */
#include "net/tcp/internal.h"
#include "util/cursor.h"

#define READS_PER_TURN 4
#define BYTES_PER_TURN MIB
#define SERVER_BYTES_PER_TURN (256 * KIB) /* since other clients wait meanwhile */
/* Payload that lands in the staging buffer must be copied, so little is read while it is likely. */
#define SHORT_READ (TCP_MESSAGE_FRAME_MAX + TCP_HEADER_SIZE)

static struct tcp_frame decode_header(const uint8_t *header)
{
	struct reader reader = reader_of(header, TCP_HEADER_SIZE);
	uint32_t word = read_u32(&reader);
	struct tcp_frame frame = {.kind = word >> TCP_LENGTH_BITS,
	                          .length = word & (BIT(TCP_LENGTH_BITS) - 1)};

	frame.tag = read_u32(&reader);
	frame.offset = read_u64(&reader);
	return frame;
}

static struct transfer *oldest_pull(struct tcp_link *link)
{
	return list_first(&link->out.asked, struct transfer, link);
}

static bool frame_is_legal(struct tcp_link *link, const struct tcp_frame *frame)
{
	const struct transfer *pull = oldest_pull(link);

	switch (frame->kind) {
	case TCP_FRAME_MESSAGE:
		return frame->length && frame->length <= NET_MESSAGE_MAX && !frame->tag &&
		       !frame->offset;
	case TCP_FRAME_PUSH:
	case TCP_FRAME_PULL:
		return link->dialled && frame->length <= NET_TRANSFER_MAX;
	case TCP_FRAME_PULLED:
		return pull && frame->length == pull->length && frame->tag == pull->remote.key &&
		       frame->offset == pull->remote.address;
	default:
		return false;
	}
}

/* Where the rest of the payload belongs. NULL means that the link has failed. */
static uint8_t *bulk_target(struct tcp_link *link)
{
	if (link->dialled)
		return tcp_link_locate(link, &link->in.bulk);

	struct transfer *pull = oldest_pull(link);

	return (uint8_t *)pull->data + (pull->length - link->in.bulk.length);
}

static void bulk_arrived(struct tcp_link *link, size_t length)
{
	struct tcp_input *in = &link->in;

	in->bulk.length -= (uint32_t)length;
	in->bulk.offset += length;
	in->in_bulk = in->bulk.length > 0;
	in->bulk_likely = true;
	link->base.events->progressed(link->base.owner);
	if (in->in_bulk || link->dialled || link->state != TCP_LINK_OPEN)
		return;

	struct transfer *pull = list_pop(&link->out.asked, struct transfer, link);

	link->out.pull_count--;
	if (!list_is_empty(&link->out.waiting_pulls))
		tcp_output_schedule(link);
	pull->done(pull, 0);
}

/* Returns how many of the bytes were payload. */
static size_t begin_bulk(struct tcp_link *link, const struct tcp_frame *frame, const uint8_t *bytes,
                         size_t available)
{
	size_t length = MIN(available, frame->length);

	link->in.bulk = *frame;

	uint8_t *target = bulk_target(link);

	if (target) {
		memcpy(target, bytes, length);
		bulk_arrived(link, length);
	}
	return length;
}

/* Returns how many bytes it took, or 0 for a message that is not all here. */
static size_t take_frame(struct tcp_link *link, const uint8_t *bytes, size_t length)
{
	struct tcp_frame frame = decode_header(bytes);

	bytes += TCP_HEADER_SIZE;
	length -= TCP_HEADER_SIZE;
	if (!frame_is_legal(link, &frame)) {
		tcp_link_fail(link, -EPROTO,
		              link->in.heard ? "the peer sent a malformed frame"
		                             : "the peer does not speak the plaitfs protocol");
		return 0;
	}
	link->in.heard = true;
	if (frame.kind == TCP_FRAME_PULL) {
		if (!tcp_output_owe(link, &frame))
			tcp_link_fail(link, -EPROTO, "the peer asked for too many buffers at once");
		return TCP_HEADER_SIZE;
	}
	if (frame.kind != TCP_FRAME_MESSAGE)
		return TCP_HEADER_SIZE + begin_bulk(link, &frame, bytes, length);
	if (length < frame.length)
		return 0;
	link->base.events->received(link->base.owner, bytes, frame.length);
	return TCP_HEADER_SIZE + frame.length;
}

static void take_frames(struct tcp_link *link, const uint8_t *bytes, size_t length)
{
	size_t taken;

	while (link->state == TCP_LINK_OPEN && length >= TCP_HEADER_SIZE &&
	       (taken = take_frame(link, bytes, length))) {
		bytes += taken;
		length -= taken;
	}
	if (link->state == TCP_LINK_OPEN) {
		memcpy(link->in.partial, bytes, length);
		link->in.partial_length = length;
	}
}

static void input_ended(struct tcp_link *link, int error)
{
	if (error == -EAGAIN || error == -EINTR)
		return;
	if (link->dialled && !link->in.heard && (!error || error == -ECONNRESET))
		tcp_link_fail(link, -ECONNRESET, "the server closed the connection without a word");
	else if (error || link->out.error)
		tcp_link_fail_socket(link, error ? error : link->out.error);
	else
		tcp_link_fail(link, -ECONNRESET, "the peer closed the connection");
}

/* Returns how many bytes it read if there may be more, and otherwise 0. */
static size_t read_socket(struct tcp_link *link)
{
	struct tcp_input *in = &link->in;
	uint8_t *staging = link->transport->staging;
	size_t kept = in->partial_length;
	struct iovec parts[2] = {
		[1] = {staging + kept, in->bulk_likely ? SHORT_READ : TCP_STAGING_SIZE - kept},
	};
	struct msghdr message = {.msg_iov = parts, .msg_iovlen = ARRAY_SIZE(parts)};

	if (in->in_bulk) {
		parts[0] = (struct iovec){bulk_target(link), in->bulk.length};
		if (!parts[0].iov_base)
			return 0;
	}

	ssize_t result = in->in_bulk ? recvmsg(link->watch.fd, &message, 0)
	                             : recv(link->watch.fd, parts[1].iov_base, parts[1].iov_len, 0);

	if (result <= 0) {
		input_ended(link, result ? -errno : 0);
		return 0;
	}

	size_t length = (size_t)result, direct = MIN(length, parts[0].iov_len);
	bool filled = length == parts[0].iov_len + parts[1].iov_len;

	if (filled)
		in->bulk_likely = false;
	memcpy(staging, in->partial, kept);
	if (direct)
		bulk_arrived(link, direct);
	take_frames(link, staging, kept + length - direct);
	return filled ? length : 0;
}

void tcp_input_ready(struct tcp_link *link)
{
	size_t total = 0, most = link->dialled ? BYTES_PER_TURN : SERVER_BYTES_PER_TURN;

	for (int i = 0; i < READS_PER_TURN && total < most; i++) {
		size_t length = read_socket(link);

		if (!length || link->state != TCP_LINK_OPEN)
			return;
		total += length;
	}
}
