# One non-recursive build. Each directory has a Makefile.am fragment, included below, which only
# appends (+=) to the variables declared here and names files from the top of the tree.
#
#   A library's file:  libnet_a_SOURCES += src/net/conn.c src/net/conn.h      (list headers too)
#   The command:       bin_PROGRAMS += plaitfs
#                      plaitfs_SOURCES = src/cli/main.c ...
#                      plaitfs_LDADD = $(PRODUCT_LIBS)
#   The server:        sbin_PROGRAMS += plaitfsd
#                      plaitfsd_SOURCES = src/server/main.c
#                      plaitfsd_LDADD = $(PRODUCT_LIBS)
#   A unit test:       check_PROGRAMS += tests/unit/test_NAME                 (see tests/unit/unit.h)
#   A test's helper:   libunit_a_SOURCES += tests/unit/helper.c tests/unit/helper.h
#   A manual page:     man_MANS += man/plaitfs.1                              (from man/plaitfs.1.scd)
#
# A program takes from the libraries only what it uses. Avoid per-target CFLAGS and
# CPPFLAGS: they make automake compile the same file again. Includes are relative to src/, as in
# "util/loop/loop.h". config.h is included for you. SYSCONFDIR, LOCALSTATEDIR and RUNSTATEDIR are strings:
# "/etc", "/var" and "/run" by default. `make check` runs everything in check_PROGRAMS.

AM_CPPFLAGS = -include config.h -I$(top_srcdir)/src -I$(top_srcdir)/tests \
	-D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -DSYSCONFDIR='"$(sysconfdir)"' \
	-DLOCALSTATEDIR='"$(localstatedir)"' -DRUNSTATEDIR='"$(runstatedir)"' $(PLAITFS_CPPFLAGS) \
	$(FUSE_CFLAGS) $(IBVERBS_CFLAGS) $(RDMACM_CFLAGS) $(URING_CFLAGS) \
	$(CRYPTO_CFLAGS) $(JANSSON_CFLAGS) $(MOUNT_CFLAGS) $(CHECK_CFLAGS)
AM_CFLAGS = $(PLAITFS_CFLAGS)
AM_LDFLAGS = $(PLAITFS_LDFLAGS)

# In link order: a library uses only those after it.
LAYERS = libplaitfuse.a libring.a libringuser.a libclient.a libserver.a libproto.a libnet.a libutil.a
noinst_LIBRARIES = $(LAYERS)
libplaitfuse_a_SOURCES =
libring_a_SOURCES =
libringuser_a_SOURCES =
libclient_a_SOURCES =
libserver_a_SOURCES =
libproto_a_SOURCES =
libnet_a_SOURCES =
libutil_a_SOURCES =

LDADD = libunit.a $(LAYERS) $(SYSTEM_LIBS) $(CHECK_LIBS)
PRODUCT_LIBS = $(LAYERS) $(SYSTEM_LIBS)
SYSTEM_LIBS = $(FUSE_LIBS) $(RDMACM_LIBS) $(IBVERBS_LIBS) $(URING_LIBS) \
	$(CRYPTO_LIBS) $(JANSSON_LIBS) $(MOUNT_LIBS) -lm

bin_PROGRAMS =
sbin_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
check_LIBRARIES =
man_MANS =
CLEANFILES = mount.plaitfs $(man_MANS)
EXTRA_DIST = $(man_MANS:=.scd) README.md CHANGELOG.md .ci .clang-format .clang-tidy docs examples \
	scripts setup.cfg
TESTS = $(check_PROGRAMS)

include src/util/Makefile.am
include src/net/Makefile.am
include src/proto/Makefile.am
include src/server/Makefile.am
include src/client/Makefile.am
include src/lib/Makefile.am
include src/ring/Makefile.am
include src/fuse/Makefile.am
include src/cli/Makefile.am
include python/Makefile.am
include etc/Makefile.am
include man/Makefile.am
include bench/Makefile.am
include tests/unit/Makefile.am
include tests/sim/Makefile.am
include tests/system/Makefile.am
include tests/fuzz/Makefile.am

man/%: man/%.scd
	$(AM_V_GEN)$(MKDIR_P) man && $(SCDOC) <$< >$@.new && mv $@.new $@

# mount(8) runs mount.plaitfs, which is plaitfs under another name.
all-local:
	@test -L mount.plaitfs || $(LN_S) plaitfs mount.plaitfs

install-exec-hook:
	$(MKDIR_P) '$(DESTDIR)$(mounthelperdir)'
	$(LN_S) -f '$(bindir)/plaitfs' '$(DESTDIR)$(mounthelperdir)/mount.plaitfs'
	$(LN_S) -f libplaitfs.so.1 '$(DESTDIR)$(libdir)/libplaitfs.so'
	$(MKDIR_P) '$(DESTDIR)$(packagedir)'
	$(LN_S) -f '$(libdir)/libplaitfs.so.1' '$(DESTDIR)$(packagedir)/_library.so'
	test -n '$(DESTDIR)' || test ! -w /etc/ld.so.cache || ldconfig

dist-hook:
	chmod -R u+w '$(distdir)'
	find '$(distdir)' -name __pycache__ -prune -exec rm -r {} +

uninstall-hook:
	rm -f '$(DESTDIR)$(mounthelperdir)/mount.plaitfs' '$(DESTDIR)$(libdir)/libplaitfs.so'
	rm -rf '$(DESTDIR)$(packagedir)/_library.so' '$(DESTDIR)$(packagedir)/__pycache__'
