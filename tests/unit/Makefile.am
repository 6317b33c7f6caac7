check_LIBRARIES += libunit.a
libunit_a_SOURCES = tests/unit/unit.c tests/unit/unit.h


check_PROGRAMS += tests/unit/test_transport
tests_unit_test_transport_SOURCES = tests/unit/test_transport.c tests/unit/links.c tests/unit/links.h \
	tests/unit/transport_rdma.c tests/unit/transport_tcp.c
tests_unit_test_transport_LDFLAGS = $(AM_LDFLAGS) \
	-Wl,--wrap=rdma_create_event_channel,--wrap=rdma_create_id,--wrap=rdma_migrate_id \
	-Wl,--wrap=rdma_resolve_addr,--wrap=rdma_resolve_route,--wrap=rdma_create_qp \
	-Wl,--wrap=rdma_connect,--wrap=rdma_accept,--wrap=rdma_get_cm_event,--wrap=ibv_alloc_pd \
	-Wl,--wrap=ibv_create_comp_channel,--wrap=ibv_create_cq,--wrap=ibv_reg_mr_iova2 \
	-Wl,--wrap=ibv_destroy_qp

check_PROGRAMS += tests/unit/test_util tests/unit/test_messages tests/unit/test_held_locks
check_PROGRAMS += tests/unit/test_broken_server
libunit_a_SOURCES += tests/unit/mock_server.c tests/unit/mock_server.h
check_PROGRAMS += tests/unit/test_credit tests/unit/test_cipher
check_PROGRAMS += tests/unit/test_frame tests/unit/test_ids
check_PROGRAMS += tests/unit/test_handshake
check_PROGRAMS += tests/unit/test_key
check_PROGRAMS += tests/unit/test_reply_cache
check_PROGRAMS += tests/unit/test_policy
check_PROGRAMS += tests/unit/test_pool
check_PROGRAMS += tests/unit/test_lanes
check_PROGRAMS += tests/unit/test_config tests/unit/test_settings
check_PROGRAMS += tests/unit/test_options tests/unit/test_rates
tests_unit_test_options_LDADD = libcli.a $(LDADD)
tests_unit_test_rates_LDADD = libcli.a $(LDADD)
libunit_a_SOURCES += tests/unit/real_server.c tests/unit/real_server.h
libunit_a_SOURCES += tests/unit/scratch.c tests/unit/scratch.h
check_PROGRAMS += tests/unit/test_hash tests/unit/test_ranges tests/unit/test_workers
check_PROGRAMS += tests/unit/test_server_access tests/unit/test_server_sessions
check_PROGRAMS += tests/unit/test_server_users
check_PROGRAMS += tests/unit/test_protocol_doc
check_PROGRAMS += tests/unit/test_discover
tests_unit_test_discover_LDFLAGS = $(AM_LDFLAGS) \
	-Wl,--wrap=transport_rdma_ports,--wrap=session_add_path
check_PROGRAMS += tests/unit/test_merge
tests_unit_test_merge_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=madvise
