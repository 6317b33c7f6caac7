plaitfsd(8)

# NAME

plaitfsd - serve directories over RDMA and TCP

# SYNOPSIS

*plaitfsd* [*-c* _file_] [_option_]...

*plaitfsd* [_option_]... _dir_

# DESCRIPTION

The first form serves the exports in *plaitfs-server.conf*(5). The second reads
no config file, and exports _dir_ as "/". An export is an ordinary directory,
which local programs may go on using.

Run as root, the server acts as each caller. Run as anyone else, it acts as that
user. It stays in the foreground, logs to standard error, and tells systemd when
it is ready.

Every export has a key. If an export uses the default key file and that file is
missing, the server makes it at startup and logs that. Copy it to each client.
After authentication, traffic is neither encrypted nor signed, unless *--encrypt*,
the config or the client asks for that.

# OPTIONS

*-c*, *--config* _file_
	Read _file_ in place of the usual config.

*--check*
	Check the settings, the key files and that the directories exist, and exit.
	It warns of each present mount that the settings would shut out.

*--listen* _url_; *--state-dir* _dir_; *--queue-depth* _n_; *--threads* _n_
	These replace the keys of the same names in [server]. *--listen* may be
	repeated.

*--encrypt*
	Require encryption for every export and key, whatever the config says.

*-v*, *--verbose*
	Log more.

*-h*, *--help*; *-V*, *--version*
	Print the help or the version.

With _dir_:

*--key-file* _file_
	The key that clients must have.

*--read-only*
	Refuse every change.

*--no-root-squash*
	Let a client's root act as root. Otherwise it acts as nobody.

# SIGNALS

*SIGHUP*
	Read the config and the keys again, without disturbing the mounts that are
	still allowed. If anything is wrong, the old settings stay and the log says
	why.

*SIGTERM*, *SIGINT*
	Finish the running requests, sync the exports, and exit. Clients wait, and go
	on after the next start, even if the machine has rebooted in between.

# EXIT STATUS

0 for success, 1 for a failure, and 2 for a mistake on the command line.

# FILES

_/etc/plaitfs/server.conf_
	The config. Users other than root may have _~/.config/plaitfs/server.conf_.

_/etc/plaitfs/key_, _~/.config/plaitfs/key_
	The default key, for root and for other users.

_/var/lib/plaitfs_, _~/.local/state/plaitfs_
	The default state directory. Two servers cannot share one.

_plaitfsd.service_
	The systemd unit. It keeps _/usr_, _/boot_ and _/etc_ read-only, and withholds
	CAP_SYS_ADMIN, which trusted.\* attributes need. *systemctl edit plaitfsd*
	changes either. If the server fails to start, systemd tries again every second.

# EXAMPLES

```
plaitfsd /srv/data
plaitfsd --listen rdma://store-ib0 --listen rdma://store-ib1 /srv/data
plaitfsd --check && systemctl reload plaitfsd
```

# SEE ALSO

*plaitfs-server.conf*(5), *plaitfs*(1), *mount.plaitfs*(8)
