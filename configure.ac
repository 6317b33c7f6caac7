AC_PREREQ([2.69])
AC_INIT([plaitfs], [0.3.0])
AC_CONFIG_SRCDIR([src/util/Makefile.am])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([1.16 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_PROG_LN_S
AC_PROG_RANLIB
: "${ARFLAGS=cr}" "${AR_FLAGS=cr}"
AC_SUBST([ARFLAGS])
AM_PROG_AR

dnl Dependencies. All that are missing are reported together, by their Debian package names.

m4_ifndef([PKG_CHECK_MODULES], [m4_fatal([pkg.m4 is missing: apt-get install pkgconf])])
PKG_PROG_PKG_CONFIG
missing=
AS_IF([test -z "$PKG_CONFIG"], [AC_MSG_ERROR([pkg-config is missing: apt-get install pkgconf])])

dnl PLAITFS_NEED(VARIABLE, MODULE, DEBIAN-PACKAGE)
AC_DEFUN([PLAITFS_NEED], [PKG_CHECK_MODULES([$1], [$2], [], [missing="$missing $3"])])
PLAITFS_NEED([FUSE], [fuse3 >= 3.14], [libfuse3-dev])
PLAITFS_NEED([IBVERBS], [libibverbs], [libibverbs-dev])
PLAITFS_NEED([RDMACM], [librdmacm], [librdmacm-dev])
PLAITFS_NEED([URING], [liburing >= 2.3], [liburing-dev])
PLAITFS_NEED([CRYPTO], [libssl >= 3.0 libcrypto >= 3.0], [libssl-dev])
PLAITFS_NEED([JANSSON], [jansson], [libjansson-dev])
PLAITFS_NEED([MOUNT], [mount], [libmount-dev])
PLAITFS_NEED([CHECK], [check >= 0.15], [check])
AC_PATH_PROG([SCDOC], [scdoc])
AS_IF([test -z "$SCDOC"], [missing="$missing scdoc"])
AS_IF([test -n "$missing"],
      [AC_MSG_ERROR([dependencies are missing or too old; on Debian: apt-get install$missing])])

dnl The warnings are for our code, not for libfuse's headers.
FUSE_CFLAGS=`echo " $FUSE_CFLAGS" | sed 's/ -I/ -isystem /g'`

dnl Compiler flags.

dnl PLAITFS_TRY_FLAGS(VARIABLE, FLAGS): append each flag that compiles and links without a warning.
AC_DEFUN([PLAITFS_TRY_FLAGS], [
for flag in $2; do
	AC_MSG_CHECKING([whether $CC accepts $flag])
	saved_CFLAGS=$CFLAGS
	CFLAGS="$CFLAGS -Werror $flag"
	AC_LINK_IFELSE([AC_LANG_SOURCE([int main(void) { return 0; }])],
		       [$1="$$1 $flag"; AC_MSG_RESULT([yes])], [AC_MSG_RESULT([no])])
	CFLAGS=$saved_CFLAGS
done])

PLAITFS_CFLAGS="-std=gnu11 -pthread -Wall -Wextra -Wno-unused-parameter -Wshadow -Wformat=2 \
-Wstrict-prototypes -Wmissing-prototypes -Wold-style-definition -Wundef -Wvla -Wwrite-strings \
-Wimplicit-fallthrough -fno-common -fstack-protector-strong -fPIE"
PLAITFS_LDFLAGS="-pie -Wl,--as-needed -Wl,-z,relro -Wl,-z,now -Wl,-z,noexecstack"
PLAITFS_TRY_FLAGS([PLAITFS_CFLAGS], [-Wduplicated-cond -Wno-format-truncation \
	-fstack-clash-protection -fcf-protection])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AS_IF([test "$enable_werror" = yes], [PLAITFS_CFLAGS="$PLAITFS_CFLAGS -Werror"])

AC_ARG_ENABLE([sanitize],
	      [AS_HELP_STRING([--enable-sanitize=LIST],
			      [build with sanitizers: address,undefined (the default) or thread])],
	      [], [enable_sanitize=no])
AS_IF([test "$enable_sanitize" = yes], [enable_sanitize=address,undefined])
AS_IF([test "$enable_sanitize" != no], [
	sanitize=
	PLAITFS_TRY_FLAGS([sanitize], [-fsanitize=$enable_sanitize])
	AS_IF([test -z "$sanitize"], [AC_MSG_ERROR([$CC cannot build with -fsanitize=$enable_sanitize])])
	PLAITFS_CFLAGS="$PLAITFS_CFLAGS$sanitize -fno-sanitize-recover=all -fno-omit-frame-pointer"
], [
	dnl Fortification needs the optimizer, hides faults from the sanitizers, and may be set already.
	AC_MSG_CHECKING([whether to add _FORTIFY_SOURCE])
	AC_COMPILE_IFELSE([AC_LANG_SOURCE([[
		#if defined _FORTIFY_SOURCE || !defined __OPTIMIZE__
		#error
		#endif
		int unused;
	]])], [PLAITFS_CPPFLAGS=-D_FORTIFY_SOURCE=2; AC_MSG_RESULT([yes])], [AC_MSG_RESULT([no])])
])
AC_SUBST([PLAITFS_CPPFLAGS])
AC_SUBST([PLAITFS_CFLAGS])
AC_SUBST([PLAITFS_LDFLAGS])

dnl Directories. A system-wide installation uses /etc, /var and /run, and puts mount.plaitfs where
dnl mount(8) looks for it. Any other prefix keeps everything under that prefix.

AC_ARG_WITH([mounthelperdir],
	    [AS_HELP_STRING([--with-mounthelperdir=DIR], [where to install mount.plaitfs])],
	    [mounthelperdir=$withval])
AS_CASE([$prefix], [NONE | /usr | /usr/local], [
	test "$sysconfdir" = '${prefix}/etc' && sysconfdir=/etc
	test "$localstatedir" = '${prefix}/var' && localstatedir=/var
	test "$runstatedir" = '${localstatedir}/run' && runstatedir=/run
	: "${mounthelperdir=/sbin}"
], [
	test -n "$mounthelperdir" || mounthelperdir='${sbindir}'
])
AC_SUBST([mounthelperdir])

dnl The Python package goes where Python looks, if that is under the prefix.
AC_ARG_VAR([PYTHON], [the Python to install the package for])
AC_PATH_PROG([PYTHON], [python3], [false], [/usr/bin:$PATH])
pythondir=`"$PYTHON" -c 'import sys, sysconfig
prefix = "/usr/local" if sys.argv[[1]] == "NONE" else sys.argv[[1]]
usual = sysconfig.get_path("purelib")
print("${prefix}" + (usual.removeprefix(prefix) if usual.startswith(prefix + "/lib") else
                     "/lib/python%d.%d/site-packages" % sys.version_info[[:2]]))' "$prefix"`
AC_SUBST([pythondir], [${pythondir:-'${prefix}/lib/python3/dist-packages'}])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
