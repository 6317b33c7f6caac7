# A target is tests/fuzz/fuzz_NAME.c, with its inputs in tests/fuzz/corpus/NAME/ and two lines here.
# `make check` replays the corpus, and scripts/fuzz searches for more.
check_LIBRARIES += libfuzz.a
libfuzz_a_SOURCES = tests/fuzz/fuzz.h tests/fuzz/replay.c
FUZZ_LIBS = libfuzz.a $(PRODUCT_LIBS)
EXTRA_DIST += tests/fuzz/corpus

check_PROGRAMS += tests/fuzz/fuzz_frame
tests_fuzz_fuzz_frame_LDADD = $(FUZZ_LIBS)
check_PROGRAMS += tests/fuzz/fuzz_handshake
tests_fuzz_fuzz_handshake_LDADD = libsim.a $(FUZZ_LIBS)
