libproto_a_SOURCES += src/proto/codec.c src/proto/codec.h
libproto_a_SOURCES += src/proto/message.c src/proto/message.h
libproto_a_SOURCES += src/proto/ops.c src/proto/ops.h
libproto_a_SOURCES += src/proto/types.h
