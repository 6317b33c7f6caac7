#include "util/log.h"
#include "net/service/internal.h"

#define COMPLAINT_REPEAT_NS (600 * NS_PER_S)
#define COMPLAINT_KEEP_NS (60 * NS_PER_S)

/* The same complaint is logged once in ten minutes, and at most COMPLAINTS_MAX in any minute. */
static bool is_news(struct service *service, uint64_t hash, uint64_t now_ns)
{
	struct svc_complaint *oldest = service->complaints;

	for (unsigned i = 0; i < COMPLAINTS_MAX; i++) {
		struct svc_complaint *complaint = &service->complaints[i];

		if (complaint->hash == hash && now_ns < complaint->logged_ns + COMPLAINT_REPEAT_NS)
			return false;
		if (complaint->logged_ns < oldest->logged_ns)
			oldest = complaint;
	}
	if (oldest->hash && now_ns < oldest->logged_ns + COMPLAINT_KEEP_NS)
		return false;
	*oldest = (struct svc_complaint){hash, now_ns};
	return true;
}

void svc_complain(struct svc_thread *thread, const union address *from, const char *verb,
                  const char *words)
{
	struct service *service = thread->service;
	char host[ADDRESS_TEXT_MAX];

	address_format(from, host);

	uint64_t hash = hash_bytes(hash_bytes(0, host, strlen(host)), words, strlen(words));

	pthread_mutex_lock(&service->lock);

	bool news = is_news(service, hash, loop_now_ns(thread->loop));

	pthread_mutex_unlock(&service->lock);
	log_line(news ? LOG_LEVEL_WARNING : LOG_LEVEL_DEBUG, "client %s: %s %s", host, verb, words);
}
