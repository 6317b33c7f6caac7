/* plaitfsd's command line. */
#include <stdio.h>
#include <stdlib.h>

#include "server/config/internal.h"
#include "util/log.h"
#include "util/text/usage.h"

#define GO_ON (-1)

static const char help[] =
	"Usage: plaitfsd [-c FILE] [OPTION]...\n"
	"       plaitfsd [OPTION]... DIR\n"
	"Serve the exports in server.conf, or DIR alone as \"/\", over RDMA and TCP.\n"
	"\n"
	"  -c, --config FILE     read FILE, not " SYSCONFDIR "/plaitfs/server.conf\n"
	"      --check           check the settings and keys, and exit\n"
	"      --listen URL      rdma://HOST[:PORT] or tcp://HOST[:PORT]; repeatable\n"
	"                        (default: TCP and every RDMA device)\n"
	"      --encrypt         require encryption, for every export\n"
	"      --state-dir DIR   where to keep what must outlive a restart\n"
	"      --queue-depth N   requests that each lane of a client may have running\n"
	"      --threads N       network threads\n"
	"  -v, --verbose         log more\n"
	"  -h, --help            print this help\n"
	"  -V, --version         print the version\n"
	"With DIR:\n"
	"      --key-file FILE   the key that clients must have (default: made for you)\n"
	"      --read-only       refuse every change\n"
	"      --no-root-squash  let a client's root act as root\n"
	"\n"
	"SIGHUP reloads exports and keys. SIGTERM stops; clients wait for the next start.\n"
	"\n"
	"Example:\n"
	"  plaitfsd --listen rdma://store-ib0 --listen rdma://store-ib1 /srv/data\n";

static const struct option options[] = {
	{"config", required_argument, NULL, 'c'},
	{"check", no_argument, NULL, 'C'},
	{"listen", required_argument, NULL, 'l'},
	{"encrypt", no_argument, NULL, 'e'},
	{"state-dir", required_argument, NULL, 's'},
	{"queue-depth", required_argument, NULL, 'q'},
	{"threads", required_argument, NULL, 't'},
	{"verbose", no_argument, NULL, 'v'},
	{"help", no_argument, NULL, 'h'},
	{"version", no_argument, NULL, 'V'},
	{"key-file", required_argument, NULL, 'k'},
	{"read-only", no_argument, NULL, 'r'},
	{"no-root-squash", no_argument, NULL, 'n'},
	{0},
};

static int take_once(const char **field, const char *name)
{
	if (*field)
		return usage_error("plaitfsd", "%s is given twice", name);
	*field = optarg;
	return GO_ON;
}

static int take_option(struct arguments *arguments, int option)
{
	switch (option) {
	case 'c':
		return take_once(&arguments->config_file, "--config");
	case 's':
		return take_once(&arguments->state_dir, "--state-dir");
	case 'q':
		return take_once(&arguments->queue_depth, "--queue-depth");
	case 't':
		return take_once(&arguments->threads, "--threads");
	case 'k':
		return take_once(&arguments->key_file, "--key-file");
	case 'l':
		if (arguments->listen_count == SETTINGS_LISTEN_MAX)
			return usage_error("plaitfsd", "--listen may be given %u times at most",
			                   SETTINGS_LISTEN_MAX);
		arguments->listen[arguments->listen_count++] = optarg;
		return GO_ON;
	case 'C':
		arguments->check = true;
		return GO_ON;
	case 'e':
		arguments->encrypt = true;
		return GO_ON;
	case 'v':
		arguments->verbose = true;
		return GO_ON;
	case 'r':
		arguments->read_only = true;
		return GO_ON;
	case 'n':
		arguments->no_root_squash = true;
		return GO_ON;
	case 'h':
		fputs(help, stdout);
		return usage_finish(EXIT_SUCCESS);
	case 'V':
		puts("plaitfsd " PACKAGE_VERSION);
		return usage_finish(EXIT_SUCCESS);
	default:
		return EXIT_USAGE;
	}
}

static int parse_arguments(int argc, char **argv, struct arguments *arguments)
{
	struct failure failure;
	int option, status;

	*arguments = (struct arguments){0};
	while ((option = usage_next_option("plaitfsd", argc, argv, "c:vhV", options)) != -1)
		if ((status = take_option(arguments, option)) != GO_ON)
			return status;
	arguments->directory = argv[optind];
	if (argc - optind > 1)
		return usage_error("plaitfsd", "several directories need a config file");
	if (arguments->directory && !*arguments->directory)
		return usage_error("plaitfsd", "the directory's name is empty");
	if (arguments->directory && arguments->config_file)
		return usage_error("plaitfsd", "give a directory or a config file, not both");
	if (!arguments->directory &&
	    (arguments->key_file || arguments->read_only || arguments->no_root_squash))
		return usage_error("plaitfsd",
		                   "--key-file, --read-only and --no-root-squash need a directory");

	struct settings *trial = settings_new();
	int error = settings_override(trial, arguments, &failure);

	settings_free(trial);
	return error ? usage_error("plaitfsd", "%s", failure.text) : GO_ON;
}

struct settings *settings_from_command_line(int argc, char **argv, struct arguments *arguments,
                                            int *exit_status)
{
	struct settings *settings;
	struct failure failure;

	*exit_status = parse_arguments(argc, argv, arguments);
	if (*exit_status != GO_ON)
		return NULL;
	if (settings_load(arguments, NULL, &settings, &failure)) {
		log_error("%s", failure.text);
		*exit_status = EXIT_FAILURE;
		return NULL;
	}
	*exit_status = arguments->check ? settings_check(settings) : EXIT_SUCCESS;
	if (!arguments->check)
		return settings;
	settings_free(settings);
	return NULL;
}
