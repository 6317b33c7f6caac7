/* Starting threads and waiting for them. */
#pragma once

#include <pthread.h>
#include <semaphore.h>

#include "util/base.h"

/* Starts a joinable thread with every signal blocked. `name` has at most 15 characters. */
int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *context);

/* sem_wait() that no signal cuts short. */
void semaphore_wait(sem_t *semaphore);

/* Waits on a condition until monotonic_ns() reaches the deadline. Returns false if it has. */
bool condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, uint64_t deadline_ns);
