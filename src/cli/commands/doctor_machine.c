/* The checks that need no server. */
#include <fcntl.h>
#include <glob.h>
#include <linux/io_uring.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cli/view/findings.h"
#include "net/rdma/rdma.h"
#include "util/files.h"
#include "util/units.h"

#define PORTS_MAX 32
#define MEMLOCK_LEAST (8 * MIB)
#define MEMLOCK_AMPLE (512 * MIB)

static bool find_program(const char *name, struct stat *status)
{
	const char *search = getenv("PATH");
	char *list = xasprintf("%s:/usr/bin:/bin", search ? search : ""), *rest = list;
	bool found = false;

	while (rest && !found) {
		char *path = xasprintf("%s/%s", strsep(&rest, ":"), name);

		found = !access(path, X_OK) && !stat(path, status);
		free(path);
	}
	free(list);
	return found;
}

static void check_fuse(struct findings *findings)
{
	int fd = open("/dev/fuse", O_RDWR | O_CLOEXEC), error = errno;
	struct stat helper;

	if (fd < 0) {
		findings_add(
			findings, "fuse", VERDICT_FAILED,
			error == EACCES
				? "as root, run: chmod 666 /dev/fuse"
				: "as root, run: modprobe fuse; in a container, pass in /dev/fuse",
			"cannot open /dev/fuse: %s", error_text(error));
		return;
	}
	close(fd);
	if (geteuid() && !(find_program("fusermount3", &helper) && helper.st_mode & S_ISUID))
		findings_add(findings, "fuse", VERDICT_FAILED,
		             "as root, run: apt-get install --reinstall fuse3",
		             "a user mounts through fusermount3, which is missing or not set-uid");
	else
		findings_add(findings, "fuse", VERDICT_OK, NULL, "/dev/fuse opens");
}

static bool port_is_usable(const struct rdma_port_info *port)
{
	return port->active && port->address_count;
}

static void check_port(struct findings *findings, const struct rdma_port_info *port,
                       enum verdict bad)
{
	bool infiniband = !strcmp(port->fabric, "InfiniBand");
	char name[128], cure[160], address[ADDRESS_TEXT_MAX];

	snprintf(name, sizeof(name), "%s port %u (%s)", port->device, port->port, port->fabric);
	if (!port->active) {
		snprintf(cure, sizeof(cure), "check the cable, and %s%s",
		         infiniband ? "that a subnet manager such as opensm runs"
		                    : "run: ip link set up ",
		         infiniband ? "" : port->interface);
		findings_add(findings, "rdma", bad, cure, "%s is down", name);
	} else if (!*port->interface) {
		findings_add(findings, "rdma", bad,
		             infiniband ? "as root, run: modprobe ib_ipoib"
		                        : "move its interface into this network namespace",
		             "%s has no network interface", name);
	} else if (!port->address_count) {
		snprintf(cure, sizeof(cure), "as root, run: ip address add ADDRESS/BITS dev %s",
		         port->interface);
		findings_add(findings, "rdma", bad, cure, "%s has no IP address on %s", name,
		             port->interface);
	} else {
		findings_add(findings, "rdma", VERDICT_OK, NULL, "%s is up: %s on %s, MTU %u", name,
		             address_format(&port->addresses[0], address), port->interface,
		             port->mtu);
	}
}

static bool kernel_has_rdma_device(void)
{
	glob_t found;
	bool any = !glob("/sys/class/infiniband/*", 0, NULL, &found);

	globfree(&found);
	return any;
}

static void check_rdma(struct findings *findings)
{
	struct rdma_port_info ports[PORTS_MAX];
	unsigned count = transport_rdma_ports(ports, PORTS_MAX);
	bool usable = false;

	if (!count && kernel_has_rdma_device())
		findings_add(findings, "rdma", VERDICT_FAILED,
		             "as root, run: apt-get install ibverbs-providers; modprobe ib_uverbs",
		             "the kernel has an RDMA device, but this program cannot open it");
	else if (!count)
		findings_add(
			findings, "rdma", VERDICT_WARNING,
			"load the card's driver (mlx5_ib, irdma...); rdma link should then list it",
			"there is no RDMA device, so only TCP will work");
	else if (access("/dev/infiniband/rdma_cm", R_OK | W_OK))
		findings_add(findings, "rdma", VERDICT_FAILED,
		             "as root, run: modprobe rdma_ucm; chmod 666 /dev/infiniband/rdma_cm",
		             "cannot open /dev/infiniband/rdma_cm: %s", error_text(errno));
	for (unsigned i = 0; i < count; i++)
		usable |= port_is_usable(&ports[i]);
	/* Beside a port that works, one that is down may simply be spare. */
	for (unsigned i = 0; i < count; i++)
		check_port(findings, &ports[i], usable ? VERDICT_WARNING : VERDICT_FAILED);
}

static void check_address_cache(struct findings *findings)
{
	if (access("/run/ibacm.port", F_OK) && access("/run/ibacm.sock", F_OK))
		return;
	findings_add(findings, "rdma", VERDICT_WARNING,
	             "as root, run: systemctl disable --now ibacm.socket ibacm",
	             "ibacm is running: while it waits for a dead rail, mounts wait too");
}

static void check_locked_memory(struct findings *findings)
{
	static const char cure[] = "put '* - memlock unlimited' in /etc/security/limits.conf, or "
				   "LimitMEMLOCK=infinity in a unit";
	char size[UNITS_TEXT_MAX];
	size_t limit = transport_rdma_lock_limit();

	format_size((double)limit, size);
	if (limit == SIZE_MAX)
		findings_add(findings, "memlock", VERDICT_OK, NULL, "locked memory has no limit");
	else if (limit >= MEMLOCK_AMPLE)
		findings_add(findings, "memlock", VERDICT_OK, NULL, "%s may be locked", size);
	else if (limit >= MEMLOCK_LEAST)
		findings_add(findings, "memlock", VERDICT_WARNING, cure,
		             "only %s may be locked, so RDMA may get smaller buffers", size);
	else
		findings_add(findings, "memlock", VERDICT_FAILED, cure,
		             "only %s may be locked, which is too little for RDMA", size);
}

static void check_io_uring(struct findings *findings)
{
	struct io_uring_params parameters = {0};
	int fd = (int)syscall(SYS_io_uring_setup, 1, &parameters);

	if (fd < 0) {
		findings_add(findings, "io_uring", VERDICT_WARNING,
		             "run: sysctl kernel.io_uring_disabled=0; in a container, allow it in "
		             "seccomp",
		             "%s, so a server here uses its slower thread pool", error_text(errno));
		return;
	}
	close(fd);
	findings_add(findings, "io_uring", VERDICT_OK, NULL, "a server here can use it");
}

void check_machine(struct findings *findings)
{
	check_fuse(findings);
	check_rdma(findings);
	check_address_cache(findings);
	check_locked_memory(findings);
	check_io_uring(findings);
}
