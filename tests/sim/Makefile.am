check_LIBRARIES += libsim.a
libsim_a_SOURCES = tests/sim/client.c tests/sim/fabric.c tests/sim/fabric.h tests/sim/server.c \
	tests/sim/sim.c tests/sim/sim.h
SIM_LIBS = libsim.a $(LDADD)

check_PROGRAMS += tests/sim/test_seeds
tests_sim_test_seeds_LDADD = $(SIM_LIBS)
