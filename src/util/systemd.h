/* Talking to systemd, if it started us. */
#pragma once

#include <stdbool.h>

/* Sends the text, with the descriptor unless that is -1. Returns whether it went. */
bool systemd_notify(const char *text, int fd);
/* Gives `take` each descriptor that systemd has passed, with its name. Before there are threads. */
void systemd_take_descriptors(void (*take)(void *context, const char *name, int fd), void *context);
