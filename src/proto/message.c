#include "proto/message.h"

#include <sys/stat.h>

#include "proto/codec.h"

unsigned request_traits(const struct file_request *request)
{
	unsigned traits = op_table[request->op].traits;

	if (request->op == OP_WRITE && (request->flags & WRITE_APPEND))
		return traits & ~OP_REDOABLE;
	if (request->op == OP_OPEN && (request->flags & OPEN_TRUNCATE))
		return (traits & ~OP_REDOABLE) | OP_MODIFIES;
	if (request->op == OP_OPEN && (request->flags & OPEN_WRITE))
		return traits | OP_MODIFIES;
	return traits;
}

static void code_component(struct codec *codec, struct span *name, bool needed)
{
	code_name(codec, name);
	codec_check(codec, (name->length > 0) == needed && !name_is_dots(*name), -EINVAL);
}

static void code_request(struct codec *codec, struct file_request *request)
{
	uint32_t fields = op_table[request->op].request_fields;

	code_u16(codec, &request->hints);
	if (fields & HAS_CALLER)
		code_caller(codec, &request->caller);
	if (fields & HAS_NODE)
		code_span(codec, &request->node, 1, HANDLE_MAX);
	if (fields & HAS_NAME)
		code_component(codec, &request->name, true);
	if (fields & HAS_NODE2)
		code_span(codec, &request->node2, 1, HANDLE_MAX);
	if (fields & HAS_NAME2)
		code_component(codec, &request->name2, true);
	if (fields & HAS_PLACE) {
		code_span(codec, &request->node2, 0, HANDLE_MAX);
		code_component(codec, &request->name, request->node2.length > 0);
	}
	if (fields & HAS_XATTR) {
		code_text(codec, &request->name);
		codec_check(codec, request->name.length && request->name.length <= FILE_NAME_MAX,
		            -ERANGE);
	}
	if (fields & HAS_FILE)
		code_u64(codec, &request->file);
	if (fields & HAS_FILE2)
		code_u64(codec, &request->file2);
	if (fields & HAS_OFFSET)
		code_u64(codec, &request->offset);
	if (fields & HAS_OFFSET2)
		code_u64(codec, &request->offset2);
	if (fields & HAS_LENGTH)
		code_u64(codec, &request->length);
	if (fields & HAS_FLAGS)
		code_u32(codec, &request->flags);
	if (fields & HAS_MODE) {
		code_u32(codec, &request->mode);
		code_u32(codec, &request->umask);
		code_u64(codec, &request->rdev);
	}
	if (fields & HAS_CHANGE)
		code_change(codec, &request->change);
	if (fields & HAS_LOCK)
		code_lock(codec, &request->lock);
	if (fields & HAS_TICKET)
		code_span(codec, &request->ticket, 0, TICKET_MAX);
	if (fields & HAS_PATH)
		code_text(codec, &request->path);

	if (request->hints & HINT_CHECK_PATH) {
		codec_check(codec, !(fields & HAS_DATA), -EPROTO);
		code_u64(codec, &request->last_notice);
	}
}

static void code_reply(struct codec *codec, enum op op, struct file_reply *reply)
{
	code_u16(codec, &reply->status);
	code_u16(codec, &reply->signs);

	uint32_t fields = reply->status ? 0 : op_table[op].reply_fields;

	if ((fields & HAS_OFFSET) || reply->status == STATUS_UNHEARD ||
	    (reply->status && (reply->signs & SIGN_NUMBERED)))
		code_u64(codec, &reply->offset);
	if (fields & HAS_LENGTH)
		code_u64(codec, &reply->length);
	if (fields & HAS_FLAGS)
		code_u32(codec, &reply->flags);
	if (fields & HAS_LOCK)
		code_lock(codec, &reply->lock);
	if (fields & HAS_TICKET)
		code_span(codec, &reply->ticket, 0, TICKET_MAX);
	if (fields & HAS_ENTRY)
		code_entry(codec, &reply->entry);
	if (fields & HAS_ATTRIBUTES) {
		code_attributes(codec, &reply->entry.attributes);
		codec_check(codec, reply->entry.attributes.mode & S_IFMT, -EPROTO);
	}
	if (fields & HAS_PARENT)
		code_attributes(codec, &reply->parent);
	if (fields & HAS_SPACE)
		code_space(codec, &reply->space);
}

static int read_data(struct codec *codec, struct span *data, bool allowed)
{
	*data = span_of(codec->reader->at, codec->reader->left);
	codec_check(codec, data->length <= (allowed ? INLINE_DATA_MAX : 0), -EPROTO);
	return codec_result(codec);
}

/* A writing codec changes nothing that it is shown, which makes the casts below safe. */

void request_encode(struct writer *writer, const struct file_request *request)
{
	write_u16(writer, (uint16_t)request->op);
	code_request(&(struct codec){.writer = writer}, (struct file_request *)request);
}

void reply_encode(struct writer *writer, enum op op, const struct file_reply *reply)
{
	code_reply(&(struct codec){.writer = writer}, op, (struct file_reply *)reply);
}

int request_decode(struct file_request *request, const void *message, size_t length)
{
	struct reader reader = reader_of(message, length);
	struct codec codec = {.reader = &reader};
	uint16_t op = read_u16(&reader);

	*request = (struct file_request){0};
	if (op >= OP_COUNT)
		return -ENOSYS;
	request->op = op;
	code_request(&codec, request);
	return read_data(&codec, &request->data, op_table[op].request_fields & HAS_DATA);
}

int reply_decode(struct file_reply *reply, enum op op, const void *message, size_t length)
{
	struct reader reader = reader_of(message, length);
	struct codec codec = {.reader = &reader};

	*reply = (struct file_reply){0};
	code_reply(&codec, op, reply);
	if (reply->status > STATUS_ERRNO_MAX)
		codec_check(&codec, reply->status >= STATUS_LOST && reply->status <= STATUS_MAX,
		            -EPROTO);

	bool has_data = !reply->status && (op_table[op].reply_fields & HAS_DATA);

	return read_data(&codec, &reply->data, has_data) ? -EPROTO : 0;
}

static void code_listed(struct codec *codec, struct listed *listed)
{
	uint8_t has_entry = listed->has_entry;

	code_u64(codec, &listed->next_offset);
	code_u64(codec, &listed->ino);
	code_u8(codec, &listed->type);
	code_name(codec, &listed->name);
	code_u8(codec, &has_entry);
	codec_check(codec, listed->name.length && listed->type < 16 && has_entry <= 1, -EPROTO);
	if (has_entry)
		code_entry(codec, &listed->entry);
	if (codec->reader)
		listed->has_entry = has_entry && !name_is_dots(listed->name);
}

static void code_notice(struct codec *codec, struct notice *notice)
{
	code_u8(codec, &notice->kind);
	code_u64(codec, &notice->ino);
	code_name(codec, &notice->name);
	codec_check(codec, notice->kind < NOTICE_KIND_COUNT, -EPROTO);
	codec_check(codec, notice->kind != NOTICE_NAME || notice->name.length, -EPROTO);
}

static void code_piece(struct codec *codec, struct piece *piece)
{
	code_u64(codec, &piece->offset);
	code_span(codec, &piece->bytes, 1, INLINE_DATA_MAX);
}

static bool keep_if_whole(struct writer *writer, const struct writer *attempt)
{
	if (!attempt->failed)
		*writer = *attempt;
	return !attempt->failed;
}

static bool item_is_sound(struct codec *codec)
{
	codec->reader->failed = codec_result(codec) != 0;
	return !codec->reader->failed;
}

bool listed_write(struct writer *writer, const struct listed *listed)
{
	struct writer attempt = *writer;

	code_listed(&(struct codec){.writer = &attempt}, (struct listed *)listed);
	return keep_if_whole(writer, &attempt);
}

bool listed_read(struct reader *reader, struct listed *listed)
{
	struct codec codec = {.reader = reader};

	if (!reader->left)
		return false;
	*listed = (struct listed){0};
	code_listed(&codec, listed);
	return item_is_sound(&codec);
}

bool notice_write(struct writer *writer, const struct notice *notice)
{
	struct writer attempt = *writer;

	code_notice(&(struct codec){.writer = &attempt}, (struct notice *)notice);
	return keep_if_whole(writer, &attempt);
}

bool notice_read(struct reader *reader, struct notice *notice)
{
	struct codec codec = {.reader = reader};

	if (!reader->left)
		return false;
	code_notice(&codec, notice);
	return item_is_sound(&codec);
}

bool piece_write(struct writer *writer, const struct piece *piece)
{
	struct writer attempt = *writer;

	code_piece(&(struct codec){.writer = &attempt}, (struct piece *)piece);
	return keep_if_whole(writer, &attempt);
}

bool piece_read(struct reader *reader, struct piece *piece)
{
	struct codec codec = {.reader = reader};

	if (!reader->left)
		return false;
	code_piece(&codec, piece);
	return item_is_sound(&codec);
}

static void code_allowance(struct codec *codec, struct allowance *allowance)
{
	code_u64(codec, &allowance->used);
	code_u64(codec, &allowance->soft);
	code_u64(codec, &allowance->hard);
	code_u64(codec, &allowance->deadline);
}

static void code_quota(struct codec *codec, struct quota *quota)
{
	code_u8(codec, &quota->is_group);
	code_u32(codec, &quota->id);
	code_allowance(codec, &quota->bytes);
	code_allowance(codec, &quota->files);
}

bool quota_write(struct writer *writer, const struct quota *quota)
{
	struct writer attempt = *writer;

	code_quota(&(struct codec){.writer = &attempt}, (struct quota *)quota);
	return keep_if_whole(writer, &attempt);
}

bool quota_read(struct reader *reader, struct quota *quota)
{
	struct codec codec = {.reader = reader};

	if (!reader->left)
		return false;
	code_quota(&codec, quota);
	return item_is_sound(&codec);
}
