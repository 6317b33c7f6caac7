/* Shared secrets, and the codes that prove knowledge of one. */
#pragma once

#include "util/base.h"

#define KEY_SIZE 32
#define MAC_SIZE 32

struct key {
	uint8_t bytes[KEY_SIZE];
};

/* HMAC-SHA-256. Thread-safe, and cheapest with the key that this thread used last. */
void key_mac(const struct key *key, const void *message, size_t length, uint8_t mac[MAC_SIZE]);
/* The same, but it keeps no copy of the key. */
void key_mac_once(const struct key *key, const void *message, size_t length, uint8_t mac[MAC_SIZE]);
/* Compares in constant time. */
bool secret_equal(const void *a, const void *b, size_t length);

/* Names a key to people, and gives nothing of it away. */
struct fingerprint {
	char text[17];
};

struct fingerprint key_fingerprint(const struct key *key);
