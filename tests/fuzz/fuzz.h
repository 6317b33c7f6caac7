/* A fuzz target defines this function, which returns 0, and REQUIREs what must hold. It is linked
 * with libFuzzer by scripts/fuzz, and otherwise with a main() that replays its corpus. */
#pragma once

#include "util/base.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A function that the linker's --wrap puts in place of the real one, whose type it must have. */
#define MOCK(type, name, ...)           \
	__typeof__(name) __wrap_##name; \
	type __wrap_##name(__VA_ARGS__)
