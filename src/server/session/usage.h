/* Who keeps the server busy: totals for each user, and for each client of each export. Their number
 * is bounded, and the rest share one. Any thread may use these. */
#pragma once

#include <pthread.h>

#include "util/text/json.h"

#define USAGE_USERS_MAX 1024u
#define USAGE_ACCOUNTS_MAX 256u

struct usage {
	_Atomic uint64_t requests, errors, read_bytes, written_bytes;
	_Atomic uint64_t queue_ns, storage_ns;
	atomic_uint running; /* kept for sessions and users */
};

/* What one request adds. */
struct cost {
	bool failed;
	uint64_t read_bytes, written_bytes;
	uint64_t queue_ns; /* waiting for a buffer, the client's bytes, a worker or the loop */
	uint64_t storage_ns;
};

struct account {
	char *export, *client;
	unsigned sessions;
	struct usage usage;
};

struct ledger {
	struct user_usage {
		_Atomic uint64_t key; /* the uid plus 1, or 0 */
		struct usage usage;
	} users[USAGE_USERS_MAX];
	struct usage other_users;

	pthread_mutex_t mutex; /* for the names and `sessions` */
	struct account accounts[USAGE_ACCOUNTS_MAX], others;
	unsigned next_account;
};

void ledger_init(struct ledger *ledger);
void ledger_fini(struct ledger *ledger);
struct usage *ledger_user(struct ledger *ledger, uint32_t uid);
/* When all are taken, one that has no session is reused. */
struct account *ledger_open_account(struct ledger *ledger, const char *export, const char *client);
void ledger_close_account(struct ledger *ledger, struct account *account);
void usage_add(struct usage *usage, const struct cost *cost);

/* Each returns a new value. The last two are arrays. */
json_t *usage_describe(const struct usage *usage);
json_t *ledger_list_users(struct ledger *ledger);
json_t *ledger_list_accounts(struct ledger *ledger);
