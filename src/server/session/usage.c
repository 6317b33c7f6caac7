#include "server/session/usage.h"

#include <stdlib.h>
#include <string.h>

#include "util/hash.h"

#define PROBES_MAX 64

void ledger_init(struct ledger *ledger)
{
	pthread_mutex_init(&ledger->mutex, NULL);
}

void ledger_fini(struct ledger *ledger)
{
	for (size_t i = 0; i < USAGE_ACCOUNTS_MAX; i++) {
		free(ledger->accounts[i].export);
		free(ledger->accounts[i].client);
	}
	pthread_mutex_destroy(&ledger->mutex);
}

struct usage *ledger_user(struct ledger *ledger, uint32_t uid)
{
	uint64_t key = uid + UINT64_C(1), hash = hash_number(key);

	for (uint64_t i = 0; i < PROBES_MAX; i++) {
		struct user_usage *user = &ledger->users[(hash + i) % USAGE_USERS_MAX];
		uint64_t found = user->key;

		if ((!found && atomic_compare_exchange_strong(&user->key, &found, key)) ||
		    found == key)
			return &user->usage;
	}
	return &ledger->other_users;
}

static struct account *find_account(struct ledger *ledger, const char *export, const char *client)
{
	for (struct account *account = ledger->accounts;
	     account < ledger->accounts + USAGE_ACCOUNTS_MAX; account++)
		if (account->export && !strcmp(account->export, export) &&
		    !strcmp(account->client, client))
			return account;
	for (unsigned i = 0; i < USAGE_ACCOUNTS_MAX; i++) {
		struct account *account =
			&ledger->accounts[ledger->next_account++ % USAGE_ACCOUNTS_MAX];

		if (account->sessions)
			continue;
		free(account->export);
		free(account->client);
		*account = (struct account){.export = xstrdup(export), .client = xstrdup(client)};
		return account;
	}
	return &ledger->others;
}

struct account *ledger_open_account(struct ledger *ledger, const char *export, const char *client)
{
	pthread_mutex_lock(&ledger->mutex);

	struct account *account = find_account(ledger, export, client);

	account->sessions++;
	pthread_mutex_unlock(&ledger->mutex);
	return account;
}

void ledger_close_account(struct ledger *ledger, struct account *account)
{
	pthread_mutex_lock(&ledger->mutex);
	account->sessions--;
	pthread_mutex_unlock(&ledger->mutex);
}

void usage_add(struct usage *usage, const struct cost *cost)
{
	counter_add(&usage->requests, 1);
	counter_add(&usage->queue_ns, cost->queue_ns);
	counter_add(&usage->storage_ns, cost->storage_ns);
	if (cost->failed)
		counter_add(&usage->errors, 1);
	if (cost->read_bytes)
		counter_add(&usage->read_bytes, cost->read_bytes);
	if (cost->written_bytes)
		counter_add(&usage->written_bytes, cost->written_bytes);
}

json_t *usage_describe(const struct usage *usage)
{
	json_t *item = json_object();

	json_set_count(item, "requests", usage->requests);
	json_set_count(item, "errors", usage->errors);
	json_set_count(item, "running", usage->running);
	json_set_count(item, "read_bytes", usage->read_bytes);
	json_set_count(item, "written_bytes", usage->written_bytes);
	json_set_count(item, "queue_ns", usage->queue_ns);
	json_set_count(item, "storage_ns", usage->storage_ns);
	return item;
}

static json_t *append_usage(json_t *array, const struct usage *usage)
{
	json_t *item = usage_describe(usage);

	json_array_append_new(array, item);
	return item;
}

json_t *ledger_list_users(struct ledger *ledger)
{
	json_t *users = json_array();

	for (struct user_usage *user = ledger->users; user < ledger->users + USAGE_USERS_MAX;
	     user++)
		if (user->key)
			json_set_count(append_usage(users, &user->usage), "uid", user->key - 1);
	if (ledger->other_users.requests)
		json_set_count(append_usage(users, &ledger->other_users), "uid", UINT32_MAX);
	return users;
}

static void append_account(json_t *accounts, const struct usage *usage, const char *export,
                           const char *client)
{
	json_t *item = append_usage(accounts, usage);

	json_set_text(item, "export", export);
	json_set_text(item, "client", client);
}

json_t *ledger_list_accounts(struct ledger *ledger)
{
	json_t *accounts = json_array();

	pthread_mutex_lock(&ledger->mutex);
	for (struct account *account = ledger->accounts;
	     account < ledger->accounts + USAGE_ACCOUNTS_MAX; account++)
		if (account->export)
			append_account(accounts, &account->usage, account->export, account->client);
	pthread_mutex_unlock(&ledger->mutex);
	if (ledger->others.usage.requests)
		append_account(accounts, &ledger->others.usage, "(others)", "(others)");
	return accounts;
}
