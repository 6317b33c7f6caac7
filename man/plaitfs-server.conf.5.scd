plaitfs-server.conf(5)

# NAME

plaitfs-server.conf - what plaitfsd exports, and to whom

# SYNOPSIS

_/etc/plaitfs/server.conf_

# SYNTAX

The file is UTF-8 text: sections in brackets, each followed by _key_ = _value_
lines. Indentation, line endings and the letter case of section kinds, keys and
yes or no do not matter.

- # or ; starts a comment, at the start of a line or after a space.
- A value or a section's name may be in single or double quotes, which keep
  spaces, # and ; as they are. In double quotes, \\" and \\\\ stand for " and \\.
- A switch is yes, true, on or 1, or no, false, off or 0.
- A size is a number of bytes, or has the suffix K, M or G (powers of 1024).
- A time has ms, s, min, h or d. A bare number is seconds.
- A relative path starts at the file's own directory, and ~/ at the home
  directory.

The server refuses an unknown key, a bad value, a repeated section, or a repeat
of a key that takes one value, and gives the line number. *plaitfsd --check*
checks a file without serving it.

# [server]

A change to these keys takes effect when the server restarts. Mounts wait during
the restart, and then continue.

*listen* = _url_
	*rdma://*_host_[:_port_] or *tcp://*_host_[:_port_], up to 16 times. The
	default is TCP port 7621 on every address, and port 7622 on every RDMA device.

*tos* = _n_
	The traffic class, from 0 to 255, as in *mount.plaitfs*(8). Give clients the
	same. The default is 0.

*state_dir* = _dir_
	Holds what must outlive a restart. The default is _/var/lib/plaitfs_ for root,
	and _~/.local/state/plaitfs_ for others.

*queue_depth* = _n_
	Requests that each lane of a client may have running, from 1 to 1024. The
	default is 128. After a change, existing mounts halt their paths until
	*plaitfs path reconnect*.

*threads* = _n_
	Network threads, from 1 to 64. The default is one for every two cores, at
	least 2 (1 on a single core) and at most 8.

*buffer_memory* = _size_
	Each thread's buffers for file data, from 256K to 1G. The default is 32M. They
	shrink to fit the locked-memory limit.

*session_timeout* = _time_
	A client silent for this long loses its locks and open files. The default is
	60s.

*grace_period* = _time_
	After a restart, how long clients have to reclaim their locks before new ones
	are granted. The default is 5s.

*handshake_timeout* = _time_
	How long a connection may take to authenticate. The default is 5s.

*max_handshakes* = _n_
	The most connections that have not yet authenticated. The default is 256.

*max_connections* = _n_
	The most authenticated connections. A mount makes one for each lane and path.
	The default is 16384.

*max_sessions* = _n_
	The most mounts. The default is 1024.

*max_message_size* = _size_
	The file data in one request, from 64K to 1M, which is the default. Clients
	split larger reads and writes.

These limits apply to each mount, and a reload is enough to change them:

*max_open_files* = _n_; *max_locks* = _n_; *max_watches* = _n_
	Each defaults to 65536. A call that would exceed *max_open_files* or
	*max_locks* fails. Once the server watches *max_watches* directories and
	open files for a mount, the mount caches further ones for 1 s instead of 60 s.

# [export NAME]

Clients mount it as _host_:/_NAME_. [export /] is _host_:/ itself, and must be
the only export. A reload applies changes to any of these keys.

*directory* = _dir_
	What to export. It is required.

*require_mountpoint* = _switch_
	Refuse to serve the directory unless a file system is mounted on it. The
	default is no.

*direct_io* = _switch_
	Bypass the server's page cache for large aligned reads and writes. The default
	is no.

*key_file* = _file_
	A key that opens the export; repeat it for several. Nobody but its owner may be
	able to read or change the file. If neither the export nor an [access] section
	gives one, it is _/etc/plaitfs/key_ for root and _~/.config/plaitfs/key_ for
	others.

*clients* = _subnet_...
	Numeric addresses and subnets, such as 198.18.0.0/15 or fd00::/8, separated by
	spaces or commas; it may be repeated. The default, \*, is any. It must cover a
	client's address on each rail.

*encrypt* = _switch_
	Require encryption. Clients follow by themselves, at a reload too. The
	default is no.

*read_only* = _switch_
	The default is no.

*root_squash* = _switch_
	A client's root acts as the anonymous user. The default is yes.

*all_squash* = _switch_
	Every user acts as the anonymous user, and the client's kernel leaves the checks
	to the server. After changing it, mount again. The default is no.

*anon_uid* = _n_; *anon_gid* = _n_
	The anonymous user and group. The default is 65534.

# [access NAME]

Further keys, with rules of their own, so that one machine can be restricted or
revoked. _NAME_ shows in *plaitfs clients*.

*export* = _name_
	The export that these keys open. It is required, and may be repeated.

*key_file* = _file_
	It is required, and may be repeated. An export may have 64 keys in all.

*clients*, *encrypt*, *read_only*, *root_squash*, *all_squash*, *anon_uid* and *anon_gid* are
as above. Each replaces the export's value, which applies where one is left out.

A client gets the first rules that match both its key and its address:
the [access] sections in order, and then the export's own.

# EXAMPLES

```
[server]
listen = rdma://store-ib0
listen = rdma://store-ib1
listen = tcp://store

[export data]
directory = /srv/data
key_file = /etc/plaitfs/key
clients = 198.18.0.0/15

[access backup]
export = data
key_file = /etc/plaitfs/backup.key
clients = 198.18.0.9 198.18.1.9
read_only = yes
root_squash = no
```

To change a key with no outage, follow "Change a key" in the plaitfs manual,
_docs/setup.md_ (in the source tree, or under _/usr/share/doc/plaitfs_).

# SEE ALSO

*plaitfsd*(8), *plaitfs*(1), *plaitfs-client.conf*(5)
