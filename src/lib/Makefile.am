# Our own programs link libringuser.a. The shared library is never built with a sanitizer, so that
# any program can load it.
libringuser_a_SOURCES += src/lib/internal.h src/lib/layout.h src/lib/queues.c src/lib/setup.c
include_HEADERS = src/lib/plaitfs.h

sharedexecdir = $(libdir)
sharedexec_PROGRAMS = libplaitfs.so.1
libplaitfs_so_1_SOURCES = $(libringuser_a_SOURCES)
libplaitfs_so_1_CFLAGS = $(filter-out -fsanitize% -fPIE,$(AM_CFLAGS)) -fPIC
libplaitfs_so_1_LDFLAGS = $(filter-out -pie,$(AM_LDFLAGS)) -shared -Wl,-soname,libplaitfs.so.1 \
	-Wl,--version-script,$(srcdir)/src/lib/symbols.map
libplaitfs_so_1_LDADD =
EXTRA_libplaitfs_so_1_DEPENDENCIES = src/lib/symbols.map

pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = plaitfs.pc
CLEANFILES += plaitfs.pc
EXTRA_DIST += src/lib/plaitfs.pc.in src/lib/symbols.map

plaitfs.pc: src/lib/plaitfs.pc.in Makefile
	$(AM_V_GEN)sed 's|[@]libdir@|$(libdir)|; s|[@]includedir@|$(includedir)|; s|[@]VERSION@|$(VERSION)|' \
		$< >$@
