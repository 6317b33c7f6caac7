/* Going into the background before any thread or RDMA device is opened, since neither survives a
 * fork. The first process waits to hear whether the second succeeded, and tells the user. */
#pragma once

#include "util/base.h"

/* Returns GO_ON in the new process, which logs to syslog and must call background_report(), and
 * the exit status in the old one. */
int background_start(int *report_fd);
/* `text` is the cause of a failure, or else a note for the user, or empty. Returns false if the old
 * process is no longer there to be told. */
bool background_report(int report_fd, bool works, const char *text);
