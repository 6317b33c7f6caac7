libnet_a_SOURCES += src/net/limits.h src/net/pool.h src/net/service.h src/net/session.h src/net/transport.h
