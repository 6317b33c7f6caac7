# A target is tests/fuzz/fuzz_NAME.c, with its inputs in tests/fuzz/corpus/NAME/ and two lines here.
# `make check` replays the corpus, and scripts/fuzz searches for more.
check_LIBRARIES += libfuzz.a
libfuzz_a_SOURCES = tests/fuzz/fuzz.h tests/fuzz/replay.c
FUZZ_LIBS = libfuzz.a $(PRODUCT_LIBS)
EXTRA_DIST += tests/fuzz/corpus

check_PROGRAMS += tests/fuzz/fuzz_frame
tests_fuzz_fuzz_frame_LDADD = $(FUZZ_LIBS)
check_PROGRAMS += tests/fuzz/fuzz_handshake
tests_fuzz_fuzz_handshake_LDADD = libsim.a $(FUZZ_LIBS)
check_PROGRAMS += tests/fuzz/fuzz_encryption
tests_fuzz_fuzz_encryption_LDADD = $(FUZZ_LIBS)

check_PROGRAMS += tests/fuzz/fuzz_config
tests_fuzz_fuzz_config_LDADD = libcli.a $(FUZZ_LIBS)

check_PROGRAMS += tests/fuzz/fuzz_control
tests_fuzz_fuzz_control_LDADD = libcli.a $(FUZZ_LIBS)
tests_fuzz_fuzz_control_LDFLAGS = $(AM_LDFLAGS) \
	-Wl,--wrap=mount_client,--wrap=mount_interrupt,--wrap=mount_wake,--wrap=mount_follow_flags,--wrap=client_problem,--wrap=client_session,--wrap=client_get_stats \
	-Wl,--wrap=client_rdma_problem,--wrap=session_get_status,--wrap=session_set_policy \
	-Wl,--wrap=session_set_key,--wrap=session_add_path,--wrap=session_remove_path \
	-Wl,--wrap=mount_ring_stats,--wrap=session_disconnect_path,--wrap=session_reconnect_path
check_PROGRAMS += tests/fuzz/fuzz_messages
tests_fuzz_fuzz_messages_LDADD = $(FUZZ_LIBS)
check_PROGRAMS += tests/fuzz/fuzz_ring
tests_fuzz_fuzz_ring_LDADD = $(FUZZ_LIBS)
tests_fuzz_fuzz_ring_LDFLAGS = $(AM_LDFLAGS) \
	-Wl,--wrap=call_cancel,--wrap=client_read,--wrap=client_write \
	-Wl,--wrap=client_read_file,--wrap=client_write_back_pages,--wrap=file_put \
	-Wl,--wrap=node_put,--wrap=client_io_max,--wrap=lane_forget_region,--wrap=workers_submit \
	-Wl,--wrap=client_expect_write,--wrap=order_leave
check_PROGRAMS += tests/fuzz/fuzz_server
tests_fuzz_fuzz_server_LDADD = libfuzz.a libunit.a $(PRODUCT_LIBS)
tests_fuzz_fuzz_server_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=service_reply
