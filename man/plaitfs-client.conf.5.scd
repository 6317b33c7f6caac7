plaitfs-client.conf(5)

# NAME

plaitfs-client.conf - default options for plaitfs mounts

# SYNOPSIS

_/etc/plaitfs/client.conf_

_~/.config/plaitfs/client.conf_

# DESCRIPTION

The file is optional. For users other than root, plaitfs reads the one in
_~/.config_ if it exists, and otherwise the one in _/etc_. The syntax is that of
*plaitfs-server.conf*(5).

*[defaults]*
	For every mount.

*[server* _host_*]*
	For mounts of _host_:/_export_, with _host_ as it is typed, in any letter case.
	Write an IPv6 address without its brackets. Lists and wildcards are refused.

The keys are the mount options of *mount.plaitfs*(8), by the same names: *path*,
*key_file*, *policy*, *lanes*, *heartbeat*, *path_timeout*, *max_reconnects*,
*outage_timeout*, *tos*, *encrypt*, *ring_memory* and *cache*. A generic option takes yes or
no, as in *ro* = yes.

A [server] section overrides [defaults], and the command line overrides both.
Only *path* may be repeated. Paths from different places are not merged: those in
the overriding place replace all the others.

plaitfs reads the file only when it mounts. *plaitfs set* and *plaitfs path* change a
mount that is running.

# EXAMPLES

```
[defaults]
key_file = /etc/plaitfs/key

[server store]
path = rdma://store-ib0
path = rdma://store-ib1
path = tcp://store
policy = min-inflight
```

# SEE ALSO

*mount.plaitfs*(8), *plaitfs*(1), *plaitfs-server.conf*(5)
