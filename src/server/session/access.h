/* Opening a regular file for access that was checked earlier, and the tickets that prove it was. */
#pragma once

#include "net/limits.h"
#include "server/session/files.h"

#define TICKET_SIZE 25

/* A ticket is good for one session and one object, across restarts. Returns `bytes`. */
struct span ticket_issue(const struct export *export, const struct net_id *session_id,
                         struct inode_id id, struct file_access access, uint8_t bytes[TICKET_SIZE]);
int ticket_check(const struct export *export, const struct net_id *session_id, struct inode_id id,
                 struct span ticket, struct file_access *access);

/* The flags of open(2) for these OPEN_* flags. */
int access_open_flags(unsigned flags);
/* Opens the file again whatever its mode now says: a descriptor, or -errno. On a worker, which it
 * switches to the server's credentials. */
int access_reopen(int fd, int open_flags);
/* These go around whatever may change a mode, which access_reopen() could otherwise undo. */
void access_begin_mode_change(void);
void access_end_mode_change(void);
