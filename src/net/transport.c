#include "net/transport.h"

void transports_make(struct transport *transports[SCHEME_COUNT],
                     const struct transport_maker makers[SCHEME_COUNT], struct loop *loop,
                     struct pool *pool, uint8_t tos)
{
	for (unsigned i = 0; i < SCHEME_COUNT; i++) {
		transports[i] =
			makers[i].make ? makers[i].make(makers[i].context, loop, pool) : NULL;
		if (transports[i])
			transports[i]->tos = tos;
	}
}

void transports_free(struct transport *transports[SCHEME_COUNT])
{
	for (unsigned i = 0; i < SCHEME_COUNT; i++)
		if (transports[i])
			transports[i]->ops->free(transports[i]);
}
