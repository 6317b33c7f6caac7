/* Rate-limited warnings about clients. */
#include "util/log.h"
#include "net/service/internal.h"

#define WARNING_REPEAT_NS (600 * NS_PER_S)
#define WARNING_KEEP_NS (60 * NS_PER_S)

/* The same warning is logged once in ten minutes, and at most WARNINGS_MAX in any minute. */
static bool should_warn(struct service *service, uint64_t hash, uint64_t now_ns)
{
	struct logged_warning *oldest = service->warnings;

	for (unsigned i = 0; i < WARNINGS_MAX; i++) {
		struct logged_warning *warning = &service->warnings[i];

		if (warning->hash == hash && now_ns < warning->logged_ns + WARNING_REPEAT_NS)
			return false;
		if (warning->logged_ns < oldest->logged_ns)
			oldest = warning;
	}
	if (oldest->hash && now_ns < oldest->logged_ns + WARNING_KEEP_NS)
		return false;
	*oldest = (struct logged_warning){hash, now_ns};
	return true;
}

void service_log_client(struct service_thread *thread, const union address *from, const char *verb,
                        const char *text)
{
	struct service *service = thread->service;
	char host[ADDRESS_TEXT_MAX];

	address_format(from, host);

	uint64_t hash = hash_bytes(hash_bytes(0, host, strlen(host)), text, strlen(text));

	pthread_mutex_lock(&service->lock);

	bool warn = should_warn(service, hash, loop_now_ns(thread->loop));

	pthread_mutex_unlock(&service->lock);
	log_line(warn ? LOG_LEVEL_WARNING : LOG_LEVEL_DEBUG, "client %s: %s %s", host, verb, text);
}
