# The samples go with the documentation, so that installing never overwrites a live config.
examplesdir = $(docdir)/examples
dist_examples_DATA = etc/client.conf etc/server.conf examples/cat_files.c \
	etc/grafana-dashboard.json etc/prometheus-alerts.yml
dist_examples_SCRIPTS = examples/data_loader.py examples/load_checkpoint.py

systemdunitdir = $(prefix)/lib/systemd/system
systemdunit_DATA = etc/plaitfsd.service
completionsdir = $(datadir)/bash-completion/completions
completions_DATA = etc/plaitfs etc/plaitfsd
CLEANFILES += $(systemdunit_DATA) $(completions_DATA)
EXTRA_DIST += etc/plaitfs.bash etc/plaitfsd.service.in debian

etc/plaitfsd.service: etc/plaitfsd.service.in Makefile
	$(AM_V_GEN)$(MKDIR_P) etc && sed 's|[@]sbindir@|$(sbindir)|' $< >$@

# bash finds a command's completion by its name. The first lines are for shellcheck alone.
$(completions_DATA): etc/plaitfs.bash
	$(AM_V_GEN)$(MKDIR_P) etc && sed '/^#!/d; /^# shellcheck/d' $< >$@
