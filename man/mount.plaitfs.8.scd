mount.plaitfs(8)

# NAME

mount.plaitfs - mount a plaitfs export, and the mount options

# SYNOPSIS

*mount -t plaitfs* _host_:/_export_[/_subdir_] _dir_ [*-o* _option_,...]

*mount.plaitfs* _host_:/_export_[/_subdir_] _dir_ [*-sfnv*] [*-o* _option_,...]

# DESCRIPTION

*mount*(8) runs this for the type *plaitfs*, and so do _/etc/fstab_, systemd and
autofs. It does what *plaitfs mount* does. The mount table shows the type as
*fuse.plaitfs*, which is what *umount -a -t* and *findmnt -t* need.

With no *path* option, the client connects to _host_ (or _host_:_port_) over TCP,
and asks for the server's RDMA addresses and configured listen addresses. It adds
a path for each address at which the same server answers. If it reached the
server over loopback, it adds none. With *path* options, the client uses only
those paths, and _host_ is just a label.

# MOUNT OPTIONS

Each is also a key in *plaitfs-client.conf*(5), and the command line wins. If an
option is repeated, the last counts. Put double quotes round a value that has a
comma. A time is a number with ms, s, min, h or d; a bare number is seconds.

*path=*_url_
	A route to the server, up to 16 of them: *rdma://*_host_[:_port_] or
	*tcp://*_host_[:_port_], optionally with *?from=*_source-address_. The mount
	succeeds when any one answers. A path whose name does not resolve is left
	out, with a warning. TCP paths are on standby while an RDMA path is up.

*key_file=*_file_
	The export's key. The default is _/etc/plaitfs/key_ for root, and
	_~/.config/plaitfs/key_ for others.

*policy=*_name_
	How the client chooses each request's path: *round-robin*, *min-inflight* (the
	default) or *min-latency*.

*lanes=*_n_
	The number of client threads, from 1 to 64. Each has its own connection on
	each path. The default is one for every four cores, at least 1 and at most 8.

*heartbeat=*_time_
	How often the client tests an idle path. The default is 200ms, or a quarter of
	*path_timeout* if that is less.

*path_timeout=*_time_
	If a path is silent for this long while another works, the client moves its
	requests to the other. The default is 800ms, or four heartbeats if that is
	more.

*max_reconnects=*_n_
	After this many failed attempts in a row, the client stops reconnecting a path
	until you run *plaitfs path reconnect*. The default is *unlimited*.

*outage_timeout=*_time_
	With no path up for this long, calls fail with EIO. The default, 0, waits for
	ever.

*encrypt=*_switch_
	With yes, insist on encryption, and refuse a server that does not agree. By
	default the mount encrypts when the server requires it.

*tos=*_n_
	The traffic class of RDMA and TCP paths: the whole byte, from 0 to 255, which
	is four times the DSCP plus the ECN bits. DSCP 26 with ECN is 106. Give the
	server the same. The default, 0, leaves an RDMA device's own setting.

*ring_memory=*_size_
	The most memory that one user's rings may share with the mount: see
	*plaitfs*(3). The default is 4G, and 0 turns rings off.

*cache=*_mode_
	*auto* (the default) caches for as long as the server allows, but asks it
	about each open and each missing name.

	*loose* is for home directories, software trees and builds. It also answers
	missing names, files with several links and opens for reading from the cache.
	A mount's changes show once they have returned, and those of programs on the
	server within 100 ms. Opens for
	writing and locks ask the server, as with *auto*. An open file that another
	machine removes before any read has reached the server may answer ESTALE, and
	never gives another file's bytes.

	*none* caches no name, attribute or listing, and drops a file's pages at each
	open.

	*static* is your promise that the tree does not change: the mount is
	read-only, and caches everything without limit.

## Generic options

*ro*, *rw*, *noexec*, *exec*, *nosymfollow*, *symfollow*, *dirsync*
	As in *mount*(8). Because *mount*(8) passes *rw* even when you do not give it,
	an *rw* that comes through *mount*(8) never overrides *ro* = yes in
	_client.conf_. A read-only export is mounted *ro*, and root's mounts follow
	when that changes.

*noatime*, *atime*, *nodiratime*, *diratime*
	The server spares the access times of the reader's own files, and of all for
	a root that is not squashed.

*sync*, *async*
	With *sync*, each write waits for the server.

*suid*, *nosuid*, *dev*, *nodev*
	The defaults are *nosuid* and *nodev*. *mount*(8) does not pass on a bare
	*suid* or *dev*, so write *suid=yes* and *dev=yes* on its command line and in
	_/etc/fstab_. Likewise, write *exec=yes*, *async=yes* or *atime=yes* there to
	override _client.conf_.

*allow_other*
	Let other users in, subject to the files' permissions. It is the default for
	root, who can say *allow_other=no*. Other users need *user_allow_other* in
	_/etc/fuse.conf_.

*defaults*, *auto*, *noauto*, *\_netdev*, *nofail*, *user*, *nouser*, *users*, *owner*, *group*, *comment=*, *x-*...
	Left to *mount*(8) and systemd.

*relatime*, *norelatime*, *strictatime*, *nostrictatime*, *lazytime*, *nolazytime*
	Accepted, but the server's own file system decides about access times.

*iversion*, *noiversion*, *mand*, *nomand*, *silent*, *loud*
	Accepted, and without effect.

*context=*, *fscontext=*, *defcontext=*, *rootcontext=*
	Passed to the kernel, for SELinux.

*default_permissions*
	Always on, except for an export with *all_squash*, where the server alone
	decides unless the mount has *dev* or *cache=static*.

*remount*
	For root: changes *ro*, *sync*, *suid*, *dev*, *exec*, *symfollow* and the
	access times, and nothing else. For the rest, see *plaitfs set*.

*hard*, *intr*
	As for NFS: calls wait for the server, and a fatal signal ends them. *hard*
	sets *outage_timeout* to 0. The other NFS options are refused, with advice.

# OPTIONS

*-o*, *--options* _list_
	Mount options.

*-s*, *--sloppy*
	Skip unknown mount options.

*-f*, *--fake*
	Check the options and the key file, and mount nothing. (To *plaitfs mount*,
	*-f* means foreground.)

*-v*, *--verbose*
	Print the paths and the key file's name, and log more.

*-n*, *--no-mtab*; *-t*, *--type* _type_
	Accepted for *mount*(8).

*-h*, *--help*; *-V*, *--version*
	Print the help or the version.

# EXIT STATUS

0 for success, 1 for a mistake on the command line, and 32 if the mount failed.

# EXAMPLES

In _/etc/fstab_, mounted at first use:

```
store:/data /mnt/data plaitfs _netdev,nofail,x-systemd.automount 0 0
```

# SEE ALSO

*plaitfs*(1), *plaitfs-client.conf*(5), *plaitfsd*(8), *fstab*(5)
