/* The sizes that both ends of a connection build on. */
#pragma once

#include <string.h>

#include "util/base.h"

#define NET_MESSAGE_MAX 8192u                      /* one message, header included */
#define NET_BODY_MAX (NET_MESSAGE_MAX - 64)        /* what a request or reply may put in it */
#define NET_BODY_WITH_BULK_MAX (NET_BODY_MAX - 16) /* which leaves room for the data's tag */
#define NET_KEPT_MAX 576u                          /* the part of a reply that a slot remembers */
#define NET_TRANSFER_MAX ((uint32_t)MIB)           /* one request's bulk data, memory allowing */
#define NET_TRANSFER_MIN ((uint32_t)(64 * KIB))    /* and however short memory is */
#define NET_QUEUE_DEPTH_MAX 1024u
#define NET_QUEUE_DEPTH_DEFAULT 128u
#define NET_LANES_MAX 64u
#define NET_PATHS_MAX 16u
#define NET_TARGET_MAX 4096u /* "/EXPORT/SUBDIR", with its NUL */
#define NET_KEYS_MAX 64u     /* for one export */
#define NET_ID_SIZE 16u

/* Names a session, a server or a boot. */
struct net_id {
	uint8_t bytes[NET_ID_SIZE];
};

static inline bool net_id_equal(const struct net_id *a, const struct net_id *b)
{
	return memcmp(a->bytes, b->bytes, NET_ID_SIZE) == 0;
}

/* Which way a request's bulk data goes. */
enum bulk_direction {
	BULK_NONE,
	BULK_TO_SERVER,
	BULK_TO_CLIENT
};
