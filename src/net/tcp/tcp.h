/* The TCP transport, which moves bulk data in frames of its own. */
#pragma once

#include "net/transport.h"

/* For a struct transport_maker. It takes no context. */
struct transport *transport_tcp_new(void *context, struct loop *loop, struct pool *pool);
