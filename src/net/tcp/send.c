/* A TCP link's output. Messages gather in one buffer, bulk frames are spliced in between them by
 * position, and one sendmsg() at the end of the turn takes them all. What the socket does not take
 * waits for EPOLLOUT. When the buffer or the segments are full, reserve() returns NULL. */
#include <stdlib.h>

#include "net/tcp/internal.h"
#include "util/cursor.h"

#define BUFFER_MIN (16 * KIB)
#define BUFFER_MAX (256 * KIB)
/* Bulk bytes for one turn, so that other links and new messages get theirs. */
#define BULK_PER_TURN MIB

struct gather {
	struct iovec parts[3 * TCP_SEGMENTS_MAX + 1];
	size_t count, length;
};

static void encode_header(uint8_t *header, const struct tcp_frame *frame)
{
	struct writer writer = writer_of(header, TCP_HEADER_SIZE);

	write_u32(&writer, (uint32_t)frame->kind << TCP_LENGTH_BITS | frame->length);
	write_u32(&writer, frame->tag);
	write_u64(&writer, frame->offset);
}

static struct tcp_segment *segment_at(struct tcp_output *out, unsigned index)
{
	return &out->segments[(out->first_segment + index) % TCP_SEGMENTS_MAX];
}

static size_t payload_size(const struct tcp_segment *segment)
{
	return segment->frame.kind == TCP_FRAME_PULL ? 0 : segment->frame.length;
}

static void segment_add(struct tcp_output *out, const struct tcp_frame *frame,
                        struct transfer *transfer)
{
	struct tcp_segment *segment = segment_at(out, out->segment_count++);

	*segment = (struct tcp_segment){
		.frame = *frame,
		.transfer = transfer,
		.position = out->position + (out->end - out->start),
	};
	encode_header(segment->header, frame);
}

static bool admit_transfer(struct tcp_output *out, struct list *waiting, enum tcp_frame_kind kind)
{
	if (out->segment_count == TCP_SEGMENTS_MAX || list_is_empty(waiting))
		return false;

	struct transfer *transfer = list_pop(waiting, struct transfer, link);
	struct tcp_frame frame = {kind, transfer->length, transfer->remote.key,
	                          transfer->remote.address};

	segment_add(out, &frame, transfer);
	return true;
}

static void admit_transfers(struct tcp_output *out)
{
	while (out->pull_count < TCP_PULLS_MAX &&
	       admit_transfer(out, &out->waiting_pulls, TCP_FRAME_PULL))
		out->pull_count++;
	while (admit_transfer(out, &out->waiting_pushes, TCP_FRAME_PUSH))
		;
}

/* Answers join the stream as late as they can, so that messages overtake the rest. */
static void admit_answers(struct tcp_output *out)
{
	if (out->segment_count)
		return;
	for (size_t bytes = 0;
	     out->owed_count && out->segment_count < TCP_SEGMENTS_MAX && bytes < BULK_PER_TURN;
	     out->owed_count--) {
		const struct tcp_frame *frame = &out->owed[out->first_owed++ % TCP_PULLS_MAX];

		segment_add(out, frame, NULL);
		bytes += frame->length;
	}
}

static void gather_add(struct gather *gather, void *bytes, size_t length)
{
	if (length)
		gather->parts[gather->count++] = (struct iovec){bytes, length};
	gather->length += length;
}

static bool gather_segment(struct tcp_link *link, struct tcp_segment *segment,
                           struct gather *gather)
{
	size_t header_sent = MIN(segment->sent, TCP_HEADER_SIZE);
	size_t payload_sent = segment->sent - header_sent;
	/* Located afresh each time: the peer's right to a buffer ends with its reply. */
	uint8_t *payload = segment->transfer ? segment->transfer->data
	                                     : tcp_link_locate(link, &segment->frame);

	if (link->state != TCP_LINK_OPEN)
		return false;
	gather_add(gather, segment->header + header_sent, TCP_HEADER_SIZE - header_sent);
	gather_add(gather, payload + payload_sent, payload_size(segment) - payload_sent);
	return true;
}

/* Returns false if the link has failed. */
static bool gather_output(struct tcp_link *link, struct gather *gather)
{
	struct tcp_output *out = &link->out;
	size_t at = out->start;

	gather->count = gather->length = 0;
	for (unsigned i = 0; i < out->segment_count; i++) {
		struct tcp_segment *segment = segment_at(out, i);
		size_t until = out->start + (size_t)(segment->position - out->position);

		gather_add(gather, out->bytes + at, until - at);
		at = until;
		if (gather->length >= BULK_PER_TURN)
			return true;
		if (!gather_segment(link, segment, gather))
			return false;
	}
	gather_add(gather, out->bytes + at, out->end - at);
	return true;
}

static size_t consume_messages(struct tcp_output *out, size_t most)
{
	size_t ahead = out->segment_count ? (size_t)(segment_at(out, 0)->position - out->position)
	                                  : out->end - out->start;
	size_t taken = MIN(ahead, most);

	out->start += taken;
	out->position += taken;
	if (out->start == out->end)
		out->start = out->end = 0;
	return taken;
}

static void consume(struct tcp_output *out, size_t sent)
{
	while ((sent -= consume_messages(out, sent))) {
		struct tcp_segment *segment = segment_at(out, 0);
		size_t left = TCP_HEADER_SIZE + payload_size(segment) - segment->sent;

		if (sent < left) {
			segment->sent += sent;
			return;
		}
		sent -= left;
		if (segment->transfer)
			list_append(segment->frame.kind == TCP_FRAME_PULL ? &out->asked
			                                                  : &out->finished,
			            &segment->transfer->link);
		out->first_segment++;
		out->segment_count--;
	}
}

static void write_socket(struct tcp_link *link)
{
	struct gather gather;

	if (!gather_output(link, &gather) || !gather.count)
		return;

	struct msghdr message = {.msg_iov = gather.parts, .msg_iovlen = gather.count};
	ssize_t sent = gather.count == 1 ? send(link->watch.fd, gather.parts[0].iov_base,
	                                        gather.length, MSG_NOSIGNAL)
	                                 : sendmsg(link->watch.fd, &message, MSG_NOSIGNAL);

	link->out.full = sent != (ssize_t)gather.length;
	if (sent >= 0)
		consume(&link->out, (size_t)sent);
	else if (errno == EPIPE || errno == ECONNRESET)
		link->out.error = -errno;
	else if (errno != EAGAIN && errno != EINTR)
		tcp_link_fail_socket(link, -errno);
}

static bool has_room(struct tcp_output *out)
{
	/* A message may not overtake a push. */
	return list_is_empty(&out->waiting_pushes) &&
	       out->end - out->start + TCP_MESSAGE_FRAME_MAX <= BUFFER_MAX;
}

static void watch_output(struct tcp_link *link)
{
	struct tcp_output *out = &link->out;
	bool wanted = !out->error && (out->end || out->segment_count || out->owed_count);

	if (wanted != out->watched)
		watch_change(link->transport->base.loop, &link->watch,
		             wanted ? EPOLLIN | EPOLLOUT : EPOLLIN);
	out->watched = wanted;
}

static void flush(struct task *task)
{
	struct tcp_link *link = container_of(task, struct tcp_link, flush);
	struct tcp_output *out = &link->out;

	tcp_link_get(link);
	admit_transfers(out);
	admit_answers(out);
	if (!out->error)
		write_socket(link);
	if (link->state == TCP_LINK_OPEN) {
		admit_transfers(out);
		watch_output(link);
	}
	while (link->state == TCP_LINK_OPEN && !list_is_empty(&out->finished)) {
		struct transfer *transfer = list_pop(&out->finished, struct transfer, link);

		transfer->done(transfer, 0);
	}
	if (link->state == TCP_LINK_OPEN && out->refused && has_room(out)) {
		out->refused = false;
		link->base.events->writable(link->base.owner);
	}
	tcp_link_put(link);
}

void tcp_output_schedule(struct tcp_link *link)
{
	if (link->state == TCP_LINK_OPEN && !link->out.watched)
		loop_defer(link->transport->base.loop, &link->flush);
}

void tcp_output_ready(struct tcp_link *link)
{
	loop_defer(link->transport->base.loop, &link->flush);
	/* A full socket has room again, so the peer is taking bytes. A heartbeat would be stuck
	 * behind them. */
	if (link->out.full) {
		link->out.full = false;
		link->base.events->progressed(link->base.owner);
	}
}

bool tcp_output_owe(struct tcp_link *link, const struct tcp_frame *pull)
{
	struct tcp_output *out = &link->out;

	if (out->owed_count + out->segment_count >= TCP_PULLS_MAX)
		return false;

	struct tcp_frame *answer =
		&out->owed[(out->first_owed + out->owed_count++) % TCP_PULLS_MAX];

	*answer = *pull;
	answer->kind = TCP_FRAME_PULLED;
	tcp_output_schedule(link);
	return true;
}

void *tcp_reserve(struct link *base)
{
	struct tcp_output *out = &tcp_link_of(base)->out;

	if (!has_room(out)) {
		out->refused = true;
		return NULL;
	}
	if (out->start && out->end + TCP_MESSAGE_FRAME_MAX > out->capacity) {
		memmove(out->bytes, out->bytes + out->start, out->end - out->start);
		out->end -= out->start;
		out->start = 0;
	}
	if (out->end + TCP_MESSAGE_FRAME_MAX > out->capacity) {
		out->capacity *= 2;
		out->bytes = xrealloc(out->bytes, out->capacity);
	}
	return out->bytes + out->end + TCP_HEADER_SIZE;
}

void tcp_send(struct link *base, size_t length)
{
	struct tcp_link *link = tcp_link_of(base);
	struct tcp_frame frame = {.kind = TCP_FRAME_MESSAGE, .length = (uint32_t)length};

	REQUIRE(length && length <= NET_MESSAGE_MAX);
	encode_header(link->out.bytes + link->out.end, &frame);
	link->out.end += TCP_HEADER_SIZE + length;
	tcp_output_schedule(link);
}

void tcp_transfer(struct link *base, struct transfer *transfer)
{
	struct tcp_link *link = tcp_link_of(base);
	struct tcp_output *out = &link->out;
	bool push = transfer->direction == BULK_TO_CLIENT;

	REQUIRE(!link->dialled && transfer->length <= NET_TRANSFER_MAX);
	list_append(push ? &out->waiting_pushes : &out->waiting_pulls, &transfer->link);
	link->in.bulk_likely |= !push;
	if (link->state == TCP_LINK_OPEN)
		admit_transfers(out);
	tcp_output_schedule(link);
}

void tcp_output_init(struct tcp_link *link, const struct link_intro *intro)
{
	struct tcp_output *out = &link->out;

	link->flush.run = flush;
	out->capacity = BUFFER_MIN;
	out->bytes = xmalloc(out->capacity);
	out->watched = true;
	list_init(&out->waiting_pushes);
	list_init(&out->waiting_pulls);
	list_init(&out->asked);
	list_init(&out->finished);
	if (intro) {
		memcpy(out->bytes, TCP_MAGIC, TCP_MAGIC_SIZE);
		memcpy(out->bytes + TCP_MAGIC_SIZE, intro->bytes, LINK_INTRO_SIZE);
		out->end = TCP_PREAMBLE_SIZE;
	}
}

void tcp_output_close(struct tcp_link *link)
{
	struct tcp_output *out = &link->out;
	struct transfer *transfer;

	if (!link->dialled && !out->error && out->end && !out->segment_count)
		send(link->watch.fd, out->bytes + out->start, out->end - out->start, MSG_NOSIGNAL);
	list_splice(&out->finished, &out->asked);
	for (unsigned i = 0; i < out->segment_count; i++)
		if (segment_at(out, i)->transfer)
			list_append(&out->finished, &segment_at(out, i)->transfer->link);
	/* A callback may queue another. */
	while ((transfer = list_pop(&out->finished, struct transfer, link)) ||
	       (transfer = list_pop(&out->waiting_pushes, struct transfer, link)) ||
	       (transfer = list_pop(&out->waiting_pulls, struct transfer, link)))
		transfer->done(transfer, -ECANCELED);
}
