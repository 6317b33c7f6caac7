check_LIBRARIES += libsim.a
libsim_a_SOURCES = tests/sim/client.c tests/sim/fabric.c tests/sim/fabric.h tests/sim/mock.c \
	tests/sim/mock.h tests/sim/server.c tests/sim/sim.c tests/sim/sim.h tests/sim/wire.c \
	tests/sim/wire.h tests/sim/nonces.c tests/sim/tamper.c
SIM_LIBS = libsim.a $(LDADD)

check_PROGRAMS += tests/sim/test_access tests/sim/test_faults tests/sim/test_paths \
	tests/sim/test_requests tests/sim/test_seeds
tests_sim_test_access_LDADD = $(SIM_LIBS)
tests_sim_test_faults_LDADD = $(SIM_LIBS)
tests_sim_test_paths_LDADD = $(SIM_LIBS)
tests_sim_test_requests_LDADD = $(SIM_LIBS)
tests_sim_test_seeds_LDADD = $(SIM_LIBS)
tests_sim_test_seeds_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=EVP_CipherInit_ex2
check_PROGRAMS += tests/sim/test_encryption
tests_sim_test_encryption_LDADD = $(SIM_LIBS)
tests_sim_test_encryption_LDFLAGS = $(tests_sim_test_seeds_LDFLAGS)
