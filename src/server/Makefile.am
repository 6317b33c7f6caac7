libserver_a_SOURCES += src/server/settings.c src/server/settings.h src/server/settings_arguments.c
libserver_a_SOURCES += src/server/settings_file.c src/server/settings_parts.h
