libnet_a_SOURCES += src/net/limits.h src/net/pool.c src/net/pool.h src/net/service.h src/net/session.h src/net/transport.h
libnet_a_SOURCES += src/net/tcp.c src/net/tcp_listen.c src/net/tcp_private.h src/net/tcp_receive.c src/net/tcp_send.c
