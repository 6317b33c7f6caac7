#include <stdio.h>

#include "cli/commands/command.h"
#include "cli/commands/probe.h"
#include "cli/options.h"
#include "cli/view/findings.h"
#include "util/key/keyfile.h"
#include "util/text/units.h"

static bool check_key(struct findings *findings, struct options *options, bool needed)
{
	struct failure failure;
	int error = keyfile_read(options->key_file, &options->mount.client.key, &failure);

	if (!error)
		findings_add(findings, "key", VERDICT_OK, NULL, "%s holds a key, %s",
		             options->key_file, key_fingerprint(&options->mount.client.key).text);
	else
		findings_add(
			findings, "key",
			error == -ENOENT && !needed ? VERDICT_WARNING : VERDICT_FAILED,
			error == -EPERM
				? "run that command, and change the key if others have read it"
				: "copy the server's key there, owned by this user, with mode 0600",
			"%s", failure.text);
	return !error;
}

static const char *cure_for_path(const struct url *url, const struct probe *probe)
{
	if (probe->reached == PROBE_SMALL)
		return "give both ends and every switch between them one MTU; test with: ping -M "
		       "do -s SIZE";
	if (probe->reached == PROBE_CONNECTED)
		return "see the server's log, and whether its storage answers";
	switch (probe->error) {
	case -EACCES:
		return "check the export's name, its key and its clients line; the server's log "
		       "has more";
	case -ENOENT:
	case -ENOTDIR:
		return "check the export's name, and that the directory exists on the server";
	case -ENODEV:
		return "this machine needs an RDMA port that is up, on the server's subnet";
	case -ENOMEM:
		return "raise the locked-memory limit (ulimit -l)";
	case -ECONNREFUSED:
		return "start plaitfsd there, and check its listen lines";
	default:
		return url->scheme == SCHEME_RDMA ? "check that plaitfsd listens there, the cable, "
		                                    "and for RoCE that UDP port 4791 is open"
		                                  : "check that plaitfsd listens there, the route, "
		                                    "and that no firewall blocks the port";
	}
}

/* `unreachable` is the verdict if it does not connect at all. */
static void check_path(struct findings *findings, const struct client_config *config,
                       const struct url *url, enum verdict unreachable, struct probe *probe)
{
	char small[UNITS_TEXT_MAX], size[UNITS_TEXT_MAX], bulk[UNITS_TEXT_MAX];

	probe_path(config, url, PROBE_BULK, probe);

	const char *cause = probe->failure.text;

	if (!probe->error)
		findings_add(findings, "path", VERDICT_OK, NULL,
		             "%s%s%s%s%s: a round trip in %s, %s in %s", url->text,
		             *probe->device ? " by " : "", probe->device,
		             *probe->cipher ? ", encrypted with " : "", probe->cipher,
		             format_time((double)probe->small_us, small),
		             format_size((double)probe->bulk_bytes, size),
		             format_time((double)probe->bulk_us, bulk));
	else if (probe->reached == PROBE_STARTED)
		findings_add(findings, "path", unreachable, cure_for_path(url, probe), "%s%s%s",
		             strstr(cause, url->text) ? "" : url->text,
		             strstr(cause, url->text) ? "" : ": ", cause);
	else
		findings_add(findings, "path", VERDICT_FAILED, cure_for_path(url, probe),
		             "%s %s: %s", url->text,
		             probe->reached == PROBE_SMALL
		                     ? "carries small messages, but not large ones"
		                     : "connects, but a request failed",
		             cause);
}

/* A mount would do without those that it cannot reach, such as a rail of another fabric. */
static void check_offered(struct findings *findings, const struct client_config *config,
                          char *offered)
{
	const struct url *first = config->paths;
	struct failure ignored;
	struct probe probe;
	struct url url;

	for (char *line; (line = strtok_r(offered, "\n", &offered));)
		if (!url_parse(&url, line, &ignored) && !url_resolve(&url, &ignored) &&
		    !url_equal(&url, first) && !address_is_loopback(&url.addresses[0]))
			check_path(findings, config, &url, VERDICT_WARNING, &probe);
}

static void check_server(struct findings *findings, struct options *options)
{
	static const char cure[] = "correct the option, or add the name to DNS or /etc/hosts";
	const struct client_config *config = &options->mount.client;
	struct probe probe = {0};
	struct failure failure;

	if (options_finish(options, &failure)) {
		findings_add(findings, "path", VERDICT_FAILED, cure, "%s", failure.text);
		return;
	}
	if (*options->left_out.text)
		findings_add(findings, "path", VERDICT_FAILED, cure, "%s", options->left_out.text);
	for (unsigned i = 0; i < config->path_count; i++)
		check_path(findings, config, &config->paths[i], VERDICT_FAILED, &probe);
	if (!config->discover || probe.reached < PROBE_SMALL ||
	    address_is_loopback(&config->paths[0].addresses[0]))
		return;
	if (!strstr(probe.offered, "rdma://"))
		findings_add(findings, "path", VERDICT_WARNING,
		             "run plaitfs doctor on the server, and check its listen lines",
		             "the server offers no RDMA address");
	check_offered(findings, config, probe.offered);
}

static int examine(const struct invocation *invocation, struct options *options,
                   struct findings *findings)
{
	const char *source = invocation->operands[0];
	struct failure failure, config_failure;

	if (source && options_set_source(options, source, &failure))
		return usage_error(invocation->name, "%s", failure.text);

	int config_error = options_read_config(options, invocation->config, &config_failure);

	if (options_apply_list(options, invocation->options, false, &failure))
		return usage_error(invocation->name, "%s", failure.text);
	check_machine(findings);
	if (config_error)
		findings_add(findings, "config", VERDICT_FAILED,
		             "correct the file; plaitfs-client.conf(5) describes it", "%s",
		             config_failure.text);
	else if (check_key(findings, options, source) && source)
		check_server(findings, options);
	if (findings->json)
		print_json(json_pack("{sb sO}", "ok", !findings->failed, "checks", findings->json));
	return findings->failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int run(const struct invocation *invocation)
{
	struct findings findings = {.page = page_of_stdout(),
	                            .json = invocation->flags & FLAG_JSON ? json_array() : NULL};
	struct options options;

	options_init(&options);

	int status = examine(invocation, &options, &findings);

	options_fini(&options);
	json_decref(findings.json);
	return status;
}

const struct command doctor_command = {
	.name = "doctor",
	.operands = "[HOST:/EXPORT]",
	.summary = "Check this machine, and each path to a server",
	.details = "It checks FUSE, RDMA ports, locked memory, io_uring and the key. Given an\n"
		   "export, it tries each path with a small and a large transfer, which change\n"
		   "nothing there. The exit status is 1 if a check failed; warnings do not\n"
		   "count.\n",
	.example = "plaitfs doctor store:/data",
	.flags = FLAG_OPTIONS | FLAG_CONFIG | FLAG_JSON,
	.most_operands = 1,
	.run = run,
};
