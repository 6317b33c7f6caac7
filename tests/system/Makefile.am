EXTRA_DIST += tests/system/pytest.ini tests/system/harness tests/system/history \
	tests/system/under_systemd tests/system/state-2 \
	$(patsubst $(srcdir)/%,%,$(wildcard $(srcdir)/tests/system/*.py))

noinst_PROGRAMS += tests/system/strict_nic.so
tests_system_strict_nic_so_SOURCES = tests/system/strict_nic.c
tests_system_strict_nic_so_CFLAGS = $(libplaitfs_so_1_CFLAGS)
tests_system_strict_nic_so_LDFLAGS = $(filter-out -pie,$(AM_LDFLAGS)) -shared
tests_system_strict_nic_so_LDADD =
