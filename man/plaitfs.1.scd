plaitfs(1)

# NAME

plaitfs - mount a remote directory over RDMA, and watch it

# SYNOPSIS

*plaitfs* _command_ [_option_]... [_argument_]...

# DESCRIPTION

plaitfs mounts a directory that *plaitfsd*(8) exports, over every RDMA link
between the two machines, and falls back to TCP. A _path_ is one route to the
server, and is named by a URL: *rdma://*_host_[:_port_] or
*tcp://*_host_[:_port_], optionally followed by *?from=*_source-address_. An IPv6
address goes in brackets. The default ports are 7621 (TCP) and 7622 (RDMA).

Every command takes *-h*, *--help* and *-V*, *--version*. Except for *bench* and
*quota*, commands that name a mounted _dir_ never touch it, so they work during an
outage. A mount or a server answers its own user and root, within its own network
namespace. Others who may use a mount get its *status*, *top* and *metrics*, with
only their own calls.

# COMMANDS

## plaitfs keygen [FILE]

Make a key, with mode 0600. An existing file is never replaced. With no _file_
it makes the default key.

## plaitfs mount HOST:/EXPORT[/SUBDIR] DIR

Mount an export. It returns once the mount works and a path is up, or fails with
the cause and leaves nothing mounted. It says why when it cannot use RDMA. The
mount's process logs to syslog, and unmounts on SIGTERM.

*-o*, *--options* _list_
	Mount options, separated by commas: see *mount.plaitfs*(8).

*-c*, *--config* _file_
	Read _file_ in place of *plaitfs-client.conf*(5).

*-f*, *--foreground*
	Stay in the foreground, and log to standard error.

*-v*, *--verbose*
	Print the paths and the key file's name, and log more.

## plaitfs umount DIR

Unmount, and wait for the mount's process to end. *umount*(8) and
*fusermount3 -u* work too.

*-f*, *--force*
	Fail the calls that are waiting, and unmount even if the mount is in use.
	Writes that have not reached the server may be lost.

*-l*, *--lazy*
	Detach now, and finish when the last file is closed.

## plaitfs status [DIR]

Show the paths of the mount that holds _dir_, or of every mount, and, if RDMA is
not in use, the reason. A path's state is *connecting*, *connected*,
*reconnecting*, *disconnected* (by command, or after *max_reconnects*) or
*halted* (the server's queue depth changed). The table shows a connected TCP
path as *standby* while RDMA is up. Below it are the calls that have waited for
over a second. The fingerprint of the key is the one that *clients* shows.

*--json*
	Print an object for _dir_, or else an array of them: see *JSON*.

## plaitfs top [DIR]

A live view: each path's throughput and its history, operations a second with
their median and 99th-percentile latency, waits for credits and slots, the
busiest processes and users, and the slowest calls still running. *q* quits, and
*n* shows the next mount. Without a terminal it prints a line for each mount and
interval.

*--server*
	On a server, show throughput, operations and mean latency by user, client and
	export, the busiest first. STORAGE is the time in the file system. QUEUE is the
	wait for a buffer, the client's bytes or a thread. Both count calls that have
	ended; a hung disk shows under RUNNING. Users are as squashed.

*-i*, *--interval* _time_
	The time between updates. The default is 1s.

*-n*, *--count* _n_
	Print _n_ updates as lines, and stop.

*--json*
	Print an object for each mount and interval: see *JSON*.

## plaitfs quota [DIR]

Show the room on the file system that holds _dir_, or on every mount, with your
quota there and those of your groups that have limits. A project's quota shows as
the room.

*--json*
	Print an object for _dir_, or else an array of them, with *directory*,
	*size_bytes*, *available_bytes* and *quotas*. Each quota has *type* (user or
	group), *id*, *name*, *bytes* and *files*. The last two have *used*,
	*soft_limit*, *hard_limit* and *grace_ends* (seconds since 1970); 0 is none.

## plaitfs exports HOST

List what the key may mount from this machine.

*-o*, *--options* _list_; *-c*, *--config* _file_
	As for *plaitfs mount*.

*--json*
	Print an array of objects with *name*, *read_only* and *all_squash*.

## plaitfs path add|remove|disconnect|reconnect DIR [URL]

Change a mount's paths while it runs. Calls in flight move to the other paths.
The last path cannot be removed. The command does not wait for a path to
connect. *reconnect* also adopts a changed queue depth, and with no _url_ is done
to every path.

## plaitfs set DIR NAME=VALUE...

*policy=*_name_
	Change the policy: see *mount.plaitfs*(8).

*key_file=*_file_
	Reconnect every path with another key. While a path is up, the key is tried
	first, and nothing changes if the server refuses it.

## plaitfs upgrade [DIR]

Hand the mount that holds _dir_, or every mount of this user (of any user, for
root), to the program file that it was started from, as that is now. The process
keeps its id. Open files, locks, rings, cached names, and changes made by *set* and
*path* carry over. Programs pause while the calls under way finish. If some are
slow it tries again for half a minute, with pauses of up to 8 seconds.

Upgrade the server first. The new program is tried before it takes over. If that
fails, or the server does not answer or is older than the new program, the old
program goes on, and the exit status is 1. Only a mount of the same release or
the one before can be handed over.

## plaitfs doctor [HOST:/EXPORT]

Check FUSE, RDMA ports and their addresses, the routing of rails that share a
subnet, the locked-memory limit, io_uring, the client's config and the key, and
suggest a fix for each fault. Given an export,
also try each path with a small and a large transfer, which reveals an MTU
mismatch and changes nothing on the server. The exit status is 1 if a check
failed; warnings do not count.

*-o*, *--options* _list_; *-c*, *--config* _file_
	As for *plaitfs mount*.

*--json*
	Print an object with *ok* and *checks*, each of which has *check*, *result*
	(ok, warning or failed), *detail* and *cure*.

## plaitfs clients

On a server, list each client with its id, key fingerprint, paths, traffic, open
files and locks.

*--json*
	Print an array of them.

## plaitfs evict CLIENT

On a server, end a client's session, which closes its files and frees its locks.
_client_ is at least four digits of its id, its name or one of its addresses, and
must match exactly one client. A client that is still running starts a new
session, and calls on its files that held locks fail with EIO. To keep a machine out for good, remove its key.

*--ban*
	Refuse that mount until the server restarts.

## plaitfs metrics [DIR]

Print counters and latency histograms in Prometheus's text format, for one mount
or for every mount (plaitfs\_\*) and server (plaitfsd\_\*) on this machine. A
server's plaitfsd\_client\_\* are labelled by export and client, for 256 pairs at
most, and its plaitfsd\_export\_\* give the room left.

*--output* _file_
	Replace _file_ atomically, as node_exporter's textfile collector needs.

*--json*
	Print the same samples as an object, by metric.

## plaitfs bench DIR

Measure large reads and writes, small random reads and small files, through the
mount and through a ring (see *plaitfs*(3)). It works in a new directory under
_dir_, says on standard error what it is doing, and removes what it made, even
when interrupted. On any other file system it measures the mount alone, so it can
compare the two. Rows on the large file use direct I/O, and so measure the network and the
server, whose cache will hold the file unless it is larger than memory.

*--size* _size_
	The size of the large file. The default is 1G. It is smaller if writing it
	takes longer than _time_.

*--time* _time_
	The most for each figure. The default is 3s.

*--json*
	Print an object with *directory* and *rows*, each of which has *name*,
	*title*, *unit*, and the rates *mount* and *ring* (or null).

# JSON

Bytes of a name that are not printable UTF-8 appear as \\xNN. Fields may be
added, but are not removed or renamed.

## status

*source*, *directory*, *pid*, *session*, *key_fingerprint*, *read_only*, *export_read_only*, *policy*, *lanes*, *queue_depth*, *max_message_size*
	The mount and its settings. A mount that does not answer has *source*,
	*directory* and *error* alone.

*paths*
	In the order given, each with *url*, *transport*, *device*, *address*,
	*state*, *reason*, *standby*, *inflight*, *requests*, *read_bytes*,
	*written_bytes*, *failovers* (requests moved off it), *reconnects*,
	*rtt_us*, *cipher* (empty without encryption) and *integrity_errors*
	(connections dropped for data that was changed on its way).

*version*, *upgrades*, *upgrading*, *upgrade_problem*
	The mount's release, how often it was upgraded, whether that is under way,
	and why the last attempt failed, or empty.

*problem*
	Why the mount cannot be used, such as a refused key, or empty.

*rdma_problem*
	Why RDMA is not in use, or empty.

*rdma*
	Counts of the work posted to RDMA devices.

*ops*
	By operation: *count* (requests sent), *errors*, and *latency*, which has
	*total_ns* and *buckets*. Bucket _i_ counts the requests that took under 2^_i_
	microseconds and are in no earlier bucket.

*credit_waits*, *slot_waits*
	Requests that had to wait.

*cache*, *cache_fallback*
	The cache mode, and why the client caches for only 1 s (or empty).

*grants*
	Counts of the attributes received, by what limited their time in the cache.

*notices*, *notice_overflows*
	Counts of the server's change notices, and of the times that some were missed.

*nodes*, *open_files*, *pending_write_bytes*
	What the client holds now.

*rings*, *ring_memory_bytes*
	The rings that programs have open now, and their size.

*ring_calls*, *ring_errors*, *ring_read_bytes*, *ring_written_bytes*
	What has gone through rings. The counts of paths and operations include it.

*callers*, *users*, *running*
	The latest 512 threads and users (*tid*, *uid*, *requests*, *bytes*), and the
	oldest calls (*tid*, *uid*, *op*, *name*, *age_us*).

## top

*source*, *directory*, *policy*, *rdma_problem*, *requests_per_s*, *median_us*,
*p99_us*, *credit_waits_per_s*, *slot_waits_per_s*, *rings*, *ring_calls_per_s*,
*ring_read_bytes_per_s* and *ring_written_bytes_per_s*, and the arrays *paths*
(with *read_bytes_per_s* and *written_bytes_per_s*), *ops*, *processes*, *users*
and *running*. What is not listed by name is in a row "(others)", whose id is -1.

## top --server

*state_dir*, and the arrays *users* (with *uid* and *user*), *clients* (with *id*,
*label*, *address* and *export*) and *exports* (with *name*). The object and each
item have *requests_per_s*, *errors_per_s*, *read_bytes_per_s*,
*written_bytes_per_s*, *running*, and the means *queue_us*, *storage_us* and *latency_us*.

# EXIT STATUS

0 for success, 1 for a failure, and 2 for a mistake on the command line.

# ENVIRONMENT

*NO_COLOR*
	Unless empty, no colour is used even on a terminal.

*XDG_CONFIG_HOME*
	Stands in for _~/.config_.

# FILES

_/etc/plaitfs/key_, _~/.config/plaitfs/key_
	The default key, for root and for other users.

# EXAMPLES

```
plaitfs mount store:/data /mnt/data
plaitfs status /mnt/data
plaitfs path disconnect /mnt/data rdma://store-ib0
plaitfs umount /mnt/data
```

# SEE ALSO

*plaitfs*(3), *mount.plaitfs*(8), *plaitfs-client.conf*(5), *plaitfsd*(8)
