/* Each value's layout, stated once for both directions: a codec either writes the value that it is
 * shown or reads into it. Private to src/proto. */
#pragma once

#include "proto/types.h"

struct codec {
	struct writer *writer; /* one of the two */
	struct reader *reader;
	int error; /* the first rule that what was read breaks */
};

/* 0, or why what was read is unusable. */
int codec_result(const struct codec *codec);
void codec_check(struct codec *codec, bool holds, int error);

void code_u8(struct codec *codec, uint8_t *value);
void code_u16(struct codec *codec, uint16_t *value);
void code_u32(struct codec *codec, uint32_t *value);
void code_u64(struct codec *codec, uint64_t *value);
void code_span(struct codec *codec, struct span *span, uint32_t least, uint32_t most);
/* Any bytes but NUL. */
void code_text(struct codec *codec, struct span *text);
/* A file name, or empty. */
void code_name(struct codec *codec, struct span *name);
void code_caller(struct codec *codec, struct caller *caller);
void code_attributes(struct codec *codec, struct attributes *attributes);
void code_entry(struct codec *codec, struct entry *entry);
void code_change(struct codec *codec, struct change *change);
void code_lock(struct codec *codec, struct lock *lock);
void code_space(struct codec *codec, struct space *space);

bool name_is_dots(struct span name);
