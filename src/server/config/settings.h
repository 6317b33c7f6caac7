/* What plaitfsd is asked to do: its command line and server.conf, checked and with keys read. */
#pragma once

#include "net/limits.h"
#include "server/config/rights.h"
#include "util/address/subnet.h"
#include "util/config/config.h"
#include "util/key/key.h"

#define SETTINGS_LISTEN_MAX NET_PATHS_MAX
#define SETTINGS_EXPORTS_MAX 1024u
#define SETTINGS_THREADS_MAX 64u

/* One key, where it may be used from, and its rights. */
struct access_rule {
	char *name; /* of its [access] section, or empty */
	char *key_file;
	unsigned line; /* where the config names it, or 0 */
	struct key key;
	struct fingerprint fingerprint;
	struct subnet *clients; /* none admits every address */
	unsigned client_count;
	struct rights rights;
	bool encrypt;
};

struct export_settings {
	char *name;      /* one path component, or empty for the export that is "/" itself */
	char *directory; /* absolute; it may not exist */
	bool require_mountpoint, direct_io;
	bool has_only_access_keys; /* [access] sections have taken the place of the default key */
	struct access_rule *rules; /* from 1 to NET_KEYS_MAX; one key may be in several */
	unsigned rule_count;
};

/* The command line. Its texts point into argv. */
struct arguments {
	const char *config_file, *directory, *key_file, *state_dir, *queue_depth, *threads;
	const char *listen[SETTINGS_LISTEN_MAX];
	unsigned listen_count;
	bool read_only, no_root_squash, encrypt, check, verbose;
};

struct settings {
	/* These stay as they were at the start. */
	struct url listen[SETTINGS_LISTEN_MAX]; /* resolved; none means TCP and every RDMA device */
	unsigned listen_count;
	char *state_dir; /* absolute; it may not exist */
	unsigned queue_depth;
	unsigned tos;
	unsigned threads; /* event loops, at least 1 */
	unsigned session_timeout_ms, grace_period_ms, handshake_timeout_ms;
	unsigned max_connections, max_handshakes, max_sessions;
	unsigned max_message_size; /* one request's bulk data: NET_TRANSFER_MIN to _MAX */
	unsigned buffer_memory;    /* each thread's pool, in bytes */

	/* These follow a reload. The limits are for each session. */
	unsigned max_open_files, max_locks, max_watches;
	struct export_settings *exports;
	unsigned export_count;
};

/* Everything that precedes serving, --help, --version and --check included. Returns the settings,
 * or NULL, having said why, with the status to exit with. Creates the default key if it is needed
 * and missing. argv must outlive `arguments`. */
struct settings *settings_from_command_line(int argc, char **argv, struct arguments *arguments,
                                            int *exit_status);
/* Reads the config and the keys. With `running`, this is a reload: a change that needs a restart
 * is logged and left out. It waits for the disk and for DNS, so never on a loop. */
int settings_load(const struct arguments *arguments, const struct settings *running,
                  struct settings **settings, struct failure *failure);
/* The part of that which asks nothing of the machine: the text alone, with no key read. */
int settings_parse(const struct config *config, struct settings **settings,
                   struct failure *failure);
void settings_free(struct settings *settings);

/* The export that "/EXPORT[/SUBDIR]" names, or NULL. *subdirectory is the rest of `target`, with no
 * leading slash. */
const struct export_settings *settings_find_export(const struct settings *settings,
                                                   const char *target, const char **subdirectory);
bool access_rule_admits(const struct access_rule *rule, const union address *client);
/* The first access rule that has this key and admits this client, or NULL. */
const struct access_rule *settings_find_access_rule(const struct export_settings *export,
                                                    const struct key *key,
                                                    const union address *client);
/* The first export that admits this client with the key of this fingerprint, or NULL. */
const struct export_settings *settings_find_export_for_key(const struct settings *settings,
                                                           const char *fingerprint,
                                                           const union address *client);
/* Logs that these settings do not admit a client that is mounted now, and why. */
void settings_warn_of_shutting_out(const struct settings *settings, const char *label,
                                   const union address *client, const char *target,
                                   const char *fingerprint);
