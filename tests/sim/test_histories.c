/* Random histories of several mounts: see files/world.h.
 *
 *	test_histories [FIRST-SEED [COUNT]]
 *
 * With no argument, it also undoes each of several fixes, and fails unless that is noticed. */
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sim/files/kernel.h"

#define DEFAULT_SEEDS 3000

/* Each has a race that the first seeds lack. A change to the model's random choices voids them. */
static const unsigned long rare_seeds[] = {13609,  17170,  17638,  88555,  100147, 208023, 219851,
                                           252760, 286817, 301826, 303286, 410328, 465236, 524278,
                                           626687, 652082, 698604, 739649, 753098, 999970};

struct world world;
static bool is_tracing;
static char replay_hint[128];
static uint64_t checks, virtual_ns;

void trace(const char *format, ...)
{
	va_list arguments;

	if (!is_tracing)
		return;
	fprintf(stderr, "%14.3f ms  ", (double)now_ns() / NS_PER_MS);
	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	fputc('\n', stderr);
}

static void print_seed(int number)
{
	if (write(STDERR_FILENO, replay_hint, strlen(replay_hint)) >= 0)
		_exit(EXIT_FAILURE);
}

static void run_seed(unsigned long seed, enum undone undone)
{
	snprintf(replay_hint, sizeof(replay_hint),
	         "seed %lu failed; replay it with: SIM_LOG=1 test_histories %lu 1\n", seed, seed);
	alarm(60);
	world = (struct world){.sim = sim_new(seed), .undone = undone};
	world.features = pick(10) ? PROTO_FEATURES : 0;
	world.is_followed = seed % 8 == 5;
	world.has_rings = seed % 16 == 13 || seed % 16 == 14;
	world.is_log = pick(2) || world.is_followed;
	list_init(&world.sessions);
	list_init(&world.blocked);
	for (unsigned rail = 0; rail < 2; rail++) {
		world.sim->fabric.rails[rail].latency_ns = US(5) + pick(US(200));
		world.sim->fabric.rails[rail].jitter_ns = pick(US(200));
	}
	world.sim->fabric.slow_percent = pick(3) * 50;
	world.sim->adapt_server = file_server_adapt;
	sim_add_actor(world.sim, &world.kernel_actor);
	disk_init();
	sim_start_server(world.sim);
	for (unsigned count = 2 + pick(2); world.kernel_count < count; world.kernel_count++)
		world.kernels[world.kernel_count] = kernel_new(world.kernel_count);
	sim_run(world.sim, MS(200));

	uint64_t began_ns = now_ns();

	programs_start();
	SIM_AWAIT(world.sim, !world.programs, MS(8 * 3600000));
	checks += world.checks;
	virtual_ns += now_ns() - began_ns;

	for (unsigned i = 0; i < world.kernel_count; i++)
		kernel_close(world.kernels[i]);
	for (unsigned i = 0; i < world.kernel_count; i++)
		kernel_free(world.kernels[i]);
	sim_remove_actor(&world.kernel_actor);
	sim_free(world.sim);
	disk_fini();
}

static bool is_noticed(enum undone undone)
{
	pid_t child = fork();
	int status;

	if (!child) {
		printf("with fix %d undone:\n", undone);
		fflush(stdout);
		dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
		for (unsigned long seed = 0; seed < DEFAULT_SEEDS; seed++)
			run_seed(seed, undone);
		_exit(EXIT_SUCCESS);
	}
	return waitpid(child, &status, 0) == child && status != 0;
}

int main(int argc, char **argv)
{
	unsigned long first = argc > 1 ? strtoul(argv[1], NULL, 0) : 0;
	unsigned long count = argc > 2 ? strtoul(argv[2], NULL, 0) : DEFAULT_SEEDS;

	is_tracing = getenv("SIM_LOG");
	signal(SIGABRT, print_seed);
	signal(SIGALRM, print_seed);
	signal(SIGSEGV, print_seed);
	for (unsigned long seed = first; seed < first + count; seed++)
		run_seed(seed, UNDONE_NOTHING);
	for (size_t i = 0; argc == 1 && i < ARRAY_SIZE(rare_seeds); i++)
		run_seed(rare_seeds[i], UNDONE_NOTHING);
	printf("%lu histories, %llu results checked, %llu hours\n", count,
	       (unsigned long long)checks, (unsigned long long)(virtual_ns / MS(3600000)));
	fflush(stdout);
	for (enum undone undone = UNDONE_NOTHING + 1; argc == 1 && undone < UNDONE_COUNT; undone++)
		INSIST(is_noticed(undone), "undoing fix %d goes unnoticed", undone);
	fibers_free();
	return EXIT_SUCCESS;
}
