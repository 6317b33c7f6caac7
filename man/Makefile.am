man_MANS += man/plaitfs.1
man_MANS += man/plaitfs-client.conf.5 man/plaitfs-server.conf.5
man_MANS += man/mount.plaitfs.8 man/plaitfsd.8
man_MANS += man/plaitfs.3
