#include "proto/codec.h"

#include <sys/stat.h>

#define BIRTH_FOLLOWS 8u

int codec_result(const struct codec *codec)
{
	return codec->reader->failed ? -EPROTO : codec->error;
}

void codec_check(struct codec *codec, bool holds, int error)
{
	if (!holds && !codec->error)
		codec->error = error;
}

#define CODE_INTEGER(bits)                                            \
	void code_u##bits(struct codec *codec, uint##bits##_t *value) \
	{                                                             \
		if (codec->writer)                                    \
			write_u##bits(codec->writer, *value);         \
		else                                                  \
			*value = read_u##bits(codec->reader);         \
	}

CODE_INTEGER(8)
CODE_INTEGER(16)
CODE_INTEGER(32)
CODE_INTEGER(64)

void code_span(struct codec *codec, struct span *span, uint32_t least, uint32_t most)
{
	if (codec->writer) {
		codec->writer->failed |= span->length > UINT16_MAX;
		write_u16(codec->writer, (uint16_t)span->length);
		write_bytes(codec->writer, span->at, span->length);
		return;
	}

	uint16_t length = read_u16(codec->reader);
	const void *bytes = read_span(codec->reader, length);

	*span = bytes ? span_of(bytes, length) : span_of_text("");
	codec_check(codec, length >= least && length <= most, -EPROTO);
}

void code_text(struct codec *codec, struct span *text)
{
	uint8_t terminator = 0;

	code_span(codec, text, 0, UINT16_MAX);
	code_u8(codec, &terminator);
	if (codec->reader) {
		codec_check(codec, !terminator, -EPROTO);
		codec_check(codec, !memchr(text->at, '\0', text->length), -EINVAL);
	}
}

void code_name(struct codec *codec, struct span *name)
{
	code_text(codec, name);
	if (codec->reader) {
		codec_check(codec, name->length <= FILE_NAME_MAX, -ENAMETOOLONG);
		codec_check(codec, !memchr(name->at, '/', name->length), -EINVAL);
	}
}

bool name_is_dots(struct span name)
{
	return span_equal(name, span_of_text(".")) || span_equal(name, span_of_text(".."));
}

void code_caller(struct codec *codec, struct caller *caller)
{
	code_u32(codec, &caller->uid);
	code_u32(codec, &caller->gid);
	code_u32(codec, &caller->group_count);
	codec_check(codec, caller->group_count <= GROUPS_MAX, -EPROTO);

	size_t size = MIN(caller->group_count, GROUPS_MAX) * sizeof(uint32_t);

	if (codec->writer)
		write_bytes(codec->writer, caller->groups, size);
	else
		caller->groups = read_span(codec->reader, size);
}

static void code_time(struct codec *codec, struct timespec *time)
{
	uint64_t seconds = (uint64_t)time->tv_sec;
	uint32_t nanoseconds = (uint32_t)time->tv_nsec;

	code_u64(codec, &seconds);
	code_u32(codec, &nanoseconds);
	codec_check(codec, nanoseconds < NS_PER_S, -EINVAL);
	if (codec->reader)
		*time = (struct timespec){(time_t)seconds, nanoseconds};
}

void code_attributes(struct codec *codec, struct attributes *attributes)
{
	uint8_t limit_and_flags =
		(uint8_t)(attributes->limit | attributes->flags << 4 |
	                  (codec->writer && attributes->birth_ns ? BIRTH_FOLLOWS : 0));

	code_u64(codec, &attributes->ino);
	code_u64(codec, &attributes->size);
	code_u64(codec, &attributes->blocks);
	code_u64(codec, &attributes->rdev);
	code_time(codec, &attributes->atime);
	code_time(codec, &attributes->mtime);
	code_time(codec, &attributes->ctime);
	code_u32(codec, &attributes->mode);
	code_u32(codec, &attributes->nlink);
	code_u32(codec, &attributes->uid);
	code_u32(codec, &attributes->gid);
	code_u32(codec, &attributes->grant_ms);
	code_u8(codec, &limit_and_flags);
	if (codec->reader) {
		attributes->limit = limit_and_flags & (BIRTH_FOLLOWS - 1);
		attributes->flags = limit_and_flags >> 4;
		attributes->birth_ns = 0;
	}
	if (limit_and_flags & BIRTH_FOLLOWS)
		code_u64(codec, &attributes->birth_ns);
	codec_check(codec, attributes->size <= INT64_MAX && attributes->mode <= UINT16_MAX,
	            -EPROTO);
}

void code_entry(struct codec *codec, struct entry *entry)
{
	code_span(codec, &entry->handle, 1, HANDLE_MAX);
	code_attributes(codec, &entry->attributes);
	code_u32(codec, &entry->name_grant_ms);
	codec_check(codec, entry->attributes.mode & S_IFMT, -EPROTO);
}

void code_change(struct codec *codec, struct change *change)
{
	code_u32(codec, &change->bits);
	code_u32(codec, &change->mode);
	code_u32(codec, &change->uid);
	code_u32(codec, &change->gid);
	code_u64(codec, &change->size);
	code_time(codec, &change->atime);
	code_time(codec, &change->mtime);
	codec_check(codec, change->bits <= CHANGE_ALL && change->size <= INT64_MAX, -EINVAL);
}

void code_lock(struct codec *codec, struct lock *lock)
{
	code_u64(codec, &lock->owner);
	code_u64(codec, &lock->start);
	code_u64(codec, &lock->end);
	code_u32(codec, &lock->pid);
	code_u8(codec, &lock->type);
	codec_check(codec, lock->type <= LOCK_TYPE_WRITE, -EINVAL);
	codec_check(codec, lock->start <= lock->end && lock->end <= LOCK_END_OF_FILE, -EINVAL);
}

void code_space(struct codec *codec, struct space *space)
{
	code_u64(codec, &space->blocks);
	code_u64(codec, &space->blocks_free);
	code_u64(codec, &space->blocks_available);
	code_u64(codec, &space->files);
	code_u64(codec, &space->files_free);
	code_u32(codec, &space->block_size);
	code_u32(codec, &space->name_max);
}
