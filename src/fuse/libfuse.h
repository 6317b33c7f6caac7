/* libfuse, at the oldest interface that we support. */
#pragma once

#define FUSE_USE_VERSION 314
#include <fuse_lowlevel.h>
