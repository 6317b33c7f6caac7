#include "util/config/nfs.h"

#include <stdio.h>
#include <string.h>

#define NOT_NEEDED "plaitfs needs none in its place"

/* Each word has a space on both sides. */
static const char *const for_mounts[][2] = {
	{" soft softerr softreval timeo retrans ",
         "for calls to fail during an outage, use outage_timeout=30s"},
	{" rsize wsize ", "none is needed, since requests carry up to 1 MiB"},
	{" vers nfsvers minorversion mountvers v3 v4 v4.1 v4.2 ",
         "none is needed, since client and server agree on a version"},
	{" nconnect max_connect ", "use lanes=N, and a path=URL for each rail"},
	{" actimeo acregmin acregmax acdirmin acdirmax nocto ",
         "the server reports changes, so try without; cache=loose caches more, and cache=none "
         "nothing"},
	{" noac lookupcache ",
         "the server reports changes, so try without; cache=none caches nothing"},
	{" proto port tcp udp rdma addr mountport mountproto ",
         "the mount finds RDMA by itself; to choose, use path=rdma://HOST:PORT or "
         "path=tcp://HOST:PORT"},
	{" clientaddr ", "use path=URL?from=ADDRESS"},
	{" bg retry ", "in fstab, use nofail,x-systemd.automount"},
	{" sec ", "plaitfs trusts numeric ids from whoever has the key_file; for privacy, set "
                  "encrypt to yes"},
	{" xprtsec ", "set encrypt to yes"},
	{" nolock local_lock ", "locks always reach the server, and need no other daemon"},
	{" fg ac cto lock acl noacl nointr fsc nofsc rdirplus nordirplus resvport noresvport "
         "sharecache nosharecache namlen ",
         NOT_NEEDED},
	{NULL, NULL},
};

static const char *const for_exports[][2] = {
	{" sec xprtsec ", "plaitfs trusts numeric ids from whoever has the key_file; for privacy, "
                          "write encrypt = yes"},
	{" port ", "write listen = tcp://ADDRESS:PORT, or rdma://ADDRESS:PORT"},
	{" no_root_squash ", "in server.conf, write root_squash = no"},
	{" no_all_squash ", "that is the default"},
	{" anonuid ", "in server.conf, write anon_uid = N"},
	{" anongid ", "in server.conf, write anon_gid = N"},
	{" ro ", "write read_only = yes in server.conf, or ro = yes in client.conf"},
	{" rw ", "an export is writable unless it has read_only = yes"},
	{" sync async wdelay no_wdelay ", "none is needed in server.conf, since fsync always "
                                          "reaches the disk; client.conf takes sync = yes"},
	{" mountpoint mp ", "in server.conf, write require_mountpoint = yes"},
	{" crossmnt nohide hide fsid ",
         "none is needed, since file systems mounted under an export are served too"},
	{" subtree_check no_subtree_check secure insecure secure_locks insecure_locks no_acl ",
         NOT_NEEDED},
	{NULL, NULL},
};

const char *nfs_advice(const char *word, bool is_for_mount)
{
	const char *const(*advice)[2] = is_for_mount ? for_mounts : for_exports;
	char spaced[32];

	if (!*word || strchr(word, ' ') ||
	    snprintf(spaced, sizeof(spaced), " %s ", word) >= (int)sizeof(spaced))
		return NULL;
	for (size_t i = 0; advice[i][0]; i++)
		if (strcasestr(advice[i][0], spaced))
			return advice[i][1];
	return NULL;
}
