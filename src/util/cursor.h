/* Little-endian reading and writing within a buffer. Running off the end sets `failed`, and from
 * then on reads give zeros and writes do nothing, so a caller checks once, at the end. */
#pragma once

#include <endian.h>
#include <string.h>

#include "util/base.h"

struct reader {
	const uint8_t *at;
	size_t left;
	bool failed;
};

struct writer {
	uint8_t *start;
	size_t length, capacity;
	bool failed;
};

static inline struct reader reader_of(const void *bytes, size_t length)
{
	return (struct reader){.at = bytes, .left = length};
}

static inline struct writer writer_of(void *bytes, size_t capacity)
{
	return (struct writer){.start = bytes, .capacity = capacity};
}

/* The next `length` bytes, in place, or NULL. */
static inline const void *read_span(struct reader *reader, size_t length)
{
	const uint8_t *span = reader->at;

	if (reader->failed || length > reader->left) {
		reader->failed = true;
		return NULL;
	}
	if (length)
		reader->at += length;
	reader->left -= length;
	return span;
}

static inline void read_bytes(struct reader *reader, void *bytes, size_t length)
{
	const void *span = read_span(reader, length);

	if (span)
		memcpy(bytes, span, length);
	else
		memset(bytes, 0, length);
}

static inline void write_bytes(struct writer *writer, const void *bytes, size_t length)
{
	if (writer->failed || length > writer->capacity - writer->length) {
		writer->failed = true;
	} else if (length) {
		memcpy(writer->start + writer->length, bytes, length);
		writer->length += length;
	}
}

#define CURSOR_INTEGER(bits, to_wire, from_wire)                                      \
	static inline uint##bits##_t read_u##bits(struct reader *reader)              \
	{                                                                             \
		uint##bits##_t value;                                                 \
		read_bytes(reader, &value, sizeof(value));                            \
		return from_wire(value);                                              \
	}                                                                             \
	static inline void write_u##bits(struct writer *writer, uint##bits##_t value) \
	{                                                                             \
		value = to_wire(value);                                               \
		write_bytes(writer, &value, sizeof(value));                           \
	}

/* read_u8() to read_u64(), and write_u8() to write_u64(). */
CURSOR_INTEGER(8, (uint8_t), (uint8_t))
CURSOR_INTEGER(16, htole16, le16toh)
CURSOR_INTEGER(32, htole32, le32toh)
CURSOR_INTEGER(64, htole64, le64toh)

/* Text is a 16-bit length and that many bytes. Reading fails on a NUL, or if it does not fit. */
static inline void write_text(struct writer *writer, const char *text)
{
	size_t length = strlen(text);

	writer->failed |= length > UINT16_MAX;
	write_u16(writer, (uint16_t)length);
	write_bytes(writer, text, length);
}

static inline void read_text(struct reader *reader, char *text, size_t size)
{
	size_t length = read_u16(reader);
	const void *span = read_span(reader, length);

	if (!span || length >= size || memchr(span, '\0', length)) {
		reader->failed = true;
		length = 0;
	} else {
		memcpy(text, span, length);
	}
	text[length] = '\0';
}
