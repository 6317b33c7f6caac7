/* What to mount and how: the defaults, client.conf's [defaults] and [server HOST], and then -o,
 * each laid over the last. */
#pragma once

#include "fuse/mount.h"
#include "util/config/config.h"

struct options {
	/* Complete after options_finish(). It points into this struct. */
	struct mount_config mount;
	char host[URL_TEXT_MAX]; /* as the source spells it */
	struct url paths[NET_PATHS_MAX];
	char *key_file;
	char *labels;
	bool remount;
	unsigned heartbeat_ms, path_timeout_ms; /* 0 where not given */
	struct failure left_out;                /* about paths that do not resolve, or empty */
};

void options_init(struct options *options);
void options_fini(struct options *options);

/* "HOST:/EXPORT[/SUBDIR]", which must outlive the options. */
int options_set_source(struct options *options, const char *source, struct failure *failure);
/* With `path` NULL, the usual client.conf if there is one. Other hosts' sections are checked too.
 */
int options_read_config(struct options *options, const char *path, struct failure *failure);
int options_apply_config(struct options *options, const struct config *config,
                         struct failure *failure);
/* As given to -o, or NULL. With `sloppy`, unknown options are skipped. */
int options_apply_list(struct options *options, const char *list, bool sloppy,
                       struct failure *failure);
/* Works out what follows from the options, and resolves the paths. It leaves the key to be read. */
int options_finish(struct options *options, struct failure *failure);

/* A policy's name, in any letter case. */
int options_parse_policy(const char *text, enum policy *policy, struct failure *failure);
int options_store_policy(const struct config_value *value, struct failure *failure);
const char *cache_mode_name(enum cache_mode mode);
