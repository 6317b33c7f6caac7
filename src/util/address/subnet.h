/* Ranges of addresses, such as 198.18.0.0/15. */
#pragma once

#include "util/address/url.h"

struct subnet {
	union address address;
	unsigned prefix_length;
};

/* ADDRESS or ADDRESS/BITS. */
int subnet_parse(struct subnet *subnet, const char *text, struct failure *failure);
/* An IPv4-mapped address counts as the IPv4 one. */
bool subnet_contains(const struct subnet *subnet, const union address *address);
