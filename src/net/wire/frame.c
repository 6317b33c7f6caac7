#include "net/wire/frame.h"

void frame_write(struct writer *writer, const struct frame *frame)
{
	bool request = frame->type == FRAME_REQUEST;

	write_u16(writer, (uint16_t)frame->type);
	write_u16(writer, frame->credits);
	if (request || frame->type == FRAME_REPLY) {
		write_u16(writer, frame->slot);
		write_u8(writer, request ? (uint8_t)frame->direction : (uint8_t)frame->outcome);
		write_u8(writer, frame->flags);
		write_u64(writer, frame->sequence);
		write_u32(writer, frame->attempt);
		write_u32(writer, frame->bulk_length);
	}
	if (request && frame->direction != BULK_NONE) {
		write_u64(writer, frame->buffer.address);
		write_u32(writer, frame->buffer.key);
	}
	write_bytes(writer, frame->body, frame->body_length);
}

static bool read_call_header(struct reader *reader, struct frame *frame)
{
	frame->slot = read_u16(reader);

	uint8_t kind = read_u8(reader);

	frame->flags = read_u8(reader);
	frame->sequence = read_u64(reader);
	frame->attempt = read_u32(reader);
	frame->bulk_length = read_u32(reader);
	if (frame->slot > NET_QUEUE_DEPTH_MAX || !frame->attempt || !frame->sequence ||
	    frame->sequence > FRAME_SEQUENCE_MAX)
		return false;

	if (frame->type == FRAME_REPLY) {
		frame->outcome = kind;
		return kind < OUTCOME_COUNT && !frame->flags;
	}
	frame->direction = kind;
	if (kind != BULK_NONE) {
		frame->buffer.address = read_u64(reader);
		frame->buffer.key = read_u32(reader);
	}
	return kind <= BULK_TO_CLIENT && (kind == BULK_NONE) == (frame->bulk_length == 0) &&
	       !(frame->flags & ~(FRAME_KEEP | FRAME_REDO));
}

int frame_read(struct frame *frame, const void *message, size_t length)
{
	struct reader reader = reader_of(message, length);
	uint16_t type = read_u16(&reader);

	if (type < FRAME_HELLO || type >= FRAME_TYPE_END)
		return -EPROTO;
	*frame = (struct frame){.type = type, .credits = read_u16(&reader)};
	if ((type == FRAME_REQUEST || type == FRAME_REPLY) && !read_call_header(&reader, frame))
		return -EPROTO;
	frame->body = reader.at;
	frame->body_length = reader.left;
	return reader.failed || reader.left > NET_BODY_MAX ? -EPROTO : 0;
}
