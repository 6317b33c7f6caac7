/* Whom a thread acts as. A root server's workers take on each caller's ids, so that the backing
 * file system decides what is allowed. Any other server acts as itself, and these do nothing.
 *
 * A loop's thread must never change its credentials: the kernel refuses RDMA commands from a thread
 * whose credentials are not the very ones that opened the device. */
#pragma once

#include "proto/types.h"
#include "server/config/rights.h"

/* Gives up every capability that serving does not need. Call before any thread starts and before
 * any RDMA device is opened. With `keep_admin`, credentials_use_admin() can work. */
int credentials_init(bool keep_admin, struct failure *failure);
/* Whether the server acts as its callers. */
bool credentials_switches(void);

/* Whether the caller is in this group, after squashing. */
bool credentials_in_group(const struct caller *caller, const struct rights *rights, uint32_t gid);

/* The rest are for workers, and cost nothing when they change nothing. */
int credentials_become(const struct caller *caller, const struct rights *rights);
/* For writing data. Only with `keeps_set_id` may that be as root, so that set-id bits clear and
 * reserved blocks stay reserved. */
int credentials_become_writer(uint32_t uid, uint32_t gid, bool keeps_set_id);
/* Has no mode stand in the thread's way, until it next becomes anyone. */
void credentials_override_modes(void);
/* Harmless on a loop. */
void credentials_become_server(void);
/* The same for one step. Give what the first returns to the second. */
uint32_t credentials_suspend(void);
void credentials_resume(uint32_t uid);
/* Turns on or off what it takes to change privileged attributes, if the server has kept that. */
void credentials_use_admin(bool use);
/* Calls `function` with these as the effective ids, which is what reading their quotas takes, and
 * leaves the thread as the server. */
int credentials_call_as(uint32_t uid, uint32_t gid, int (*function)(void *), void *context);
