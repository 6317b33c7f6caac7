#include "server/fs/credentials.h"

#include <linux/capability.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/loop/thread.h"
#include "util/loop/workers.h"

#define CAP(name) (UINT64_C(1) << CAP_##name)
#define CAPS_OF_ANY_SERVER (CAP(IPC_LOCK) | CAP(NET_BIND_SERVICE) | CAP(DAC_READ_SEARCH))
#define CAPS_OF_ROOT (CAP(CHOWN) | CAP(DAC_OVERRIDE) | CAP(FOWNER) | CAP(MKNOD))
#define CAPS_TO_SWITCH (CAP(SETUID) | CAP(SETGID) | CAP(FSETID))
#define CAPS_OF_ADMIN (CAP(SYS_ADMIN) | CAP(SETFCAP) | CAP(LINUX_IMMUTABLE))

/* LeakSanitizer traces the process, which takes privilege once a thread has changed its ids. */
#if defined __has_feature && !defined __SANITIZE_ADDRESS__
#if __has_feature(address_sanitizer)
#define __SANITIZE_ADDRESS__ 1
#endif
#endif
#ifdef __SANITIZE_ADDRESS__
#define CAPS_OF_SANITIZER CAP(SYS_PTRACE)
#else
#define CAPS_OF_SANITIZER 0
#endif

/* glibc's wrappers change every thread. */
#ifdef SYS_setgroups32
#define SYS_SETGROUPS SYS_setgroups32
#define SYS_SETRESUID SYS_setresuid32
#else
#define SYS_SETGROUPS SYS_setgroups
#define SYS_SETRESUID SYS_setresuid
#endif

struct capabilities {
	uint64_t permitted, effective;
};

static bool switches;

/* A new thread inherits its ids from whichever thread started it, so at first they are unknown. */
static _Thread_local uint32_t current_uid = NO_ID, current_gid = NO_ID, current_count = NO_ID;
static _Thread_local gid_t current_groups[GROUPS_MAX];

static struct capabilities get_capabilities(void)
{
	struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
	struct __user_cap_data_struct data[2] = {0};

	syscall(SYS_capget, &header, data);
	return (struct capabilities){data[0].permitted | (uint64_t)data[1].permitted << 32,
	                             data[0].effective | (uint64_t)data[1].effective << 32};
}

static int set_capabilities(struct capabilities set)
{
	struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
	struct __user_cap_data_struct data[2] = {
		{.effective = (uint32_t)set.effective, .permitted = (uint32_t)set.permitted},
		{.effective = set.effective >> 32, .permitted = set.permitted >> 32},
	};

	return syscall(SYS_capset, &header, data) ? -errno : 0;
}

/* setfsuid() and setfsgid() report no error, so each is asked afterwards what it did. */
static int set_uid(uint32_t uid)
{
	if (uid == current_uid)
		return 0;
	/* Only leaving root ends credentials_override_modes(), which a new thread may inherit. */
	if (current_uid == NO_ID)
		setfsuid(0);
	setfsuid(uid);
	current_uid = (uint32_t)setfsuid(NO_ID);
	return current_uid == uid ? 0 : -EPERM;
}

static int set_ids(uint32_t uid, uint32_t gid, const gid_t *groups, uint32_t count)
{
	if (uid == NO_ID || gid == NO_ID)
		return -EINVAL;
	if (count != current_count || memcmp(groups, current_groups, count * sizeof(gid_t))) {
		if (syscall(SYS_SETGROUPS, (size_t)count, groups))
			return -errno;
		memcpy(current_groups, groups, count * sizeof(gid_t));
		current_count = count;
	}
	if (gid != current_gid) {
		setfsgid(gid);
		current_gid = (uint32_t)setfsgid(NO_ID);
	}
	return current_gid == gid ? set_uid(uid) : -EPERM;
}

/* Root in a container or a user namespace may have no other user to become. */
static void *try_switching(void *worked)
{
	*(bool *)worked = !set_ids(NOBODY_ID, NOBODY_ID, (gid_t[1]){0}, 0);
	return NULL;
}

int credentials_init(bool keep_admin, struct failure *failure)
{
	uint64_t wanted = CAPS_OF_ANY_SERVER | CAPS_OF_SANITIZER;

	if (geteuid() == 0) {
		pthread_t probe;
		int error = thread_start(&probe, "probe", try_switching, &switches);

		if (error)
			return fail(failure, error, "cannot start a thread: %s", error_text(error));
		pthread_join(probe, NULL);
		wanted |= CAPS_OF_ROOT;
	}
	if (switches)
		wanted |= CAPS_TO_SWITCH | (keep_admin ? CAPS_OF_ADMIN : 0);
	prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
	for (unsigned long capability = 0; capability < 64; capability++)
		if (!(wanted >> capability & 1))
			prctl(PR_CAPBSET_DROP, capability, 0, 0, 0);
	wanted &= get_capabilities().permitted;

	int error = set_capabilities((struct capabilities){wanted, wanted & ~CAPS_OF_ADMIN});

	return error ? fail(failure, error, "cannot drop capabilities: %s", error_text(error)) : 0;
}

bool credentials_switches(void)
{
	return switches;
}

bool credentials_in_group(const struct caller *caller, const struct rights *rights, uint32_t gid)
{
	for (uint32_t i = 0; i < caller->group_count && !rights->all_squash; i++)
		if (rights_gid(rights, caller_group(caller, i)) == gid)
			return true;
	return rights_gid(rights, caller->gid) == gid;
}

int credentials_become(const struct caller *caller, const struct rights *rights)
{
	uint32_t count = rights->all_squash ? 0 : caller->group_count;
	gid_t groups[GROUPS_MAX];

	if (!switches)
		return 0;
	REQUIRE(thread_may_block());
	for (uint32_t i = 0; i < count; i++)
		groups[i] = rights_gid(rights, caller_group(caller, i));
	return set_ids(rights_uid(rights, caller->uid), rights_gid(rights, caller->gid), groups,
	               count);
}

int credentials_become_writer(uint32_t uid, uint32_t gid, bool keeps_set_id)
{
	if (!switches)
		return 0;
	REQUIRE(thread_may_block());
	return set_ids(uid || keeps_set_id ? uid : NOBODY_ID, gid, (gid_t[1]){0}, 0);
}

void credentials_become_server(void)
{
	if (switches && thread_may_block())
		REQUIRE(set_uid(0) == 0);
}

uint32_t credentials_suspend(void)
{
	uint32_t uid = switches ? (uint32_t)setfsuid(NO_ID) : 0;

	credentials_become_server();
	return uid;
}

void credentials_resume(uint32_t uid)
{
	if (switches && thread_may_block())
		REQUIRE(set_uid(uid) == 0);
}

void credentials_use_admin(bool use)
{
	if (!switches)
		return;

	struct capabilities set = get_capabilities();

	if (!(set.permitted & CAPS_OF_ADMIN))
		return;
	set.effective =
		(set.effective & ~CAPS_OF_ADMIN) | (use ? set.permitted & CAPS_OF_ADMIN : 0);
	REQUIRE(set_capabilities(set) == 0 || use);
}

void credentials_override_modes(void)
{
	if (!switches)
		return;

	struct capabilities set = get_capabilities();

	set.effective |= set.permitted & CAP(DAC_OVERRIDE);
	set_capabilities(set);
	current_uid = NO_ID;
}

int credentials_call_as(uint32_t uid, uint32_t gid, int (*function)(void *), void *context)
{
	if (!switches)
		return function(context);

	int result = set_ids(0, gid, &(gid_t){gid}, 1);

	if (result || syscall(SYS_SETRESUID, NO_ID, uid, NO_ID))
		return result ? result : -errno;
	result = function(context);
	REQUIRE(!syscall(SYS_SETRESUID, NO_ID, 0, NO_ID));
	credentials_use_admin(false); /* Becoming root turned every capability on. */
	return result;
}
