libnet_a_SOURCES += src/net/limits.h src/net/pool.c src/net/pool.h src/net/service.h src/net/session.h src/net/transport.h
libnet_a_SOURCES += src/net/tcp.c src/net/tcp_listen.c src/net/tcp_private.h src/net/tcp_receive.c src/net/tcp_send.c
libnet_a_SOURCES += src/net/rdma.c src/net/rdma.h src/net/rdma_connect.c src/net/rdma_device.c \
	src/net/rdma_endpoint.c src/net/rdma_listen.c src/net/rdma_memory.c src/net/rdma_ports.c \
	src/net/rdma_private.h src/net/rdma_queue.c src/net/rdma_send.c
