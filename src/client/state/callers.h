/* Who has been making requests: the latest threads, and users. Any thread may use these. */
#pragma once

#include <pthread.h>

#include "util/hash.h"
#include "util/list.h"

#define TALLIES_MAX 512

/* A thread's, since it last became one of the latest, or a user's, whose `tid` is 0. */
struct caller_stats {
	uint32_t tid, uid;
	uint64_t requests, bytes;
};

struct tallies {
	struct hash table;
	struct list by_use;
	unsigned count;
	struct tally {
		struct hash_link by_id;
		struct list link;
		struct caller_stats stats;
	} all[TALLIES_MAX];
};

struct callers {
	pthread_mutex_t mutex;
	struct tallies threads, users;
};

void callers_init(struct callers *callers);
void callers_fini(struct callers *callers);
void callers_count(struct callers *callers, uint32_t tid, uint32_t uid, uint64_t bytes);
/* Copies one of the two, and returns how many there are. */
unsigned callers_list(struct callers *callers, const struct tallies *tallies,
                      struct caller_stats list[TALLIES_MAX]);
