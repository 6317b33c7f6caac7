libnet_a_SOURCES += src/net/channel.c src/net/channel.h src/net/credit.c src/net/credit.h \
	src/net/frame.c src/net/frame.h src/net/handshake.c src/net/handshake.h \
	src/net/heartbeat.c src/net/lane.c src/net/ledger.c src/net/ledger.h src/net/limits.h \
	src/net/path.c src/net/policy.c src/net/policy.h src/net/pool.c src/net/pool.h \
	src/net/route.c src/net/service.c src/net/service.h src/net/service_private.h \
	src/net/session.c src/net/session.h src/net/session_private.h src/net/svc_admit.c \
	src/net/svc_call.c src/net/svc_conn.c src/net/svc_listen.c src/net/svc_log.c \
	src/net/svc_peer.c src/net/tally.h src/net/transport.c src/net/transport.h

libnet_a_SOURCES += src/net/tcp.c src/net/tcp_listen.c src/net/tcp_private.h src/net/tcp_receive.c src/net/tcp_send.c
libnet_a_SOURCES += src/net/rdma.c src/net/rdma.h src/net/rdma_connect.c src/net/rdma_device.c \
	src/net/rdma_endpoint.c src/net/rdma_listen.c src/net/rdma_memory.c src/net/rdma_ports.c \
	src/net/rdma_private.h src/net/rdma_queue.c src/net/rdma_send.c
libnet_a_SOURCES += src/net/rdma_report.c src/net/rdma_report.h
