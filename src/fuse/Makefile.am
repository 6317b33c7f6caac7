libplaitfuse_a_SOURCES += src/fuse/mount.h
