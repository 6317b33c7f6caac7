libclient_a_SOURCES += src/client/client.h src/client/stats.h
