#include "server/notify/interest.h"

#include <stdlib.h>

#define FILTER_WORDS (1u << 17)

struct words {
	size_t first, second;
};

void roster_init(struct roster *roster)
{
	*roster = (struct roster){.rotated_ns = monotonic_ns()};
	pthread_rwlock_init(&roster->lock, NULL);
	for (unsigned seat = 0; seat < ROSTER_SEATS; seat++)
		list_init(&roster->seats[seat]);
	for (size_t i = 0; i < ARRAY_SIZE(roster->filters); i++)
		roster->filters[i] = xcalloc(FILTER_WORDS, sizeof(uint64_t));
}

void roster_fini(struct roster *roster)
{
	for (size_t i = 0; i < ARRAY_SIZE(roster->filters); i++)
		free((void *)roster->filters[i]);
	pthread_rwlock_destroy(&roster->lock);
}

void roster_add(struct roster *roster, struct tenant *tenant)
{
	pthread_rwlock_wrlock(&roster->lock);
	/* In turn among the emptiest, so that a newcomer seldom inherits a leaver's interests. */
	tenant->seat = tenant->serial % ROSTER_SEATS;
	for (unsigned seat = 0; seat < ROSTER_SEATS; seat++)
		if (roster->seated[seat] < roster->seated[tenant->seat])
			tenant->seat = seat;
	roster->seated[tenant->seat]++;
	list_append(&roster->seats[tenant->seat], &tenant->seat_link);
	pthread_rwlock_unlock(&roster->lock);
}

void roster_remove(struct roster *roster, struct tenant *tenant)
{
	pthread_rwlock_wrlock(&roster->lock);
	roster->seated[tenant->seat]--;
	list_remove(&tenant->seat_link);
	pthread_rwlock_unlock(&roster->lock);
}

bool roster_visit(struct roster *roster, bool (*visit)(struct tenant *tenant, void *context),
                  void *context)
{
	bool stopped = false;

	pthread_rwlock_rdlock(&roster->lock);
	for (unsigned seat = 0; seat < ROSTER_SEATS; seat++)
		list_for_each(tenant, &roster->seats[seat], struct tenant, seat_link)
			stopped = stopped || visit(tenant, context);
	pthread_rwlock_unlock(&roster->lock);
	return stopped;
}

static struct words words_of(struct inode_id id, enum notice_kind kind)
{
	uint64_t hash = hash_number(inode_id_hash(id) + (kind == NOTICE_UNLOCKED));

	return (struct words){hash % FILTER_WORDS, (hash >> 32) % FILTER_WORDS};
}

void roster_subscribe(struct roster *roster, const struct tenant *tenant, struct inode_id id,
                      enum notice_kind kind)
{
	_Atomic uint64_t *filter = roster->filters[roster->current];
	struct words words = words_of(id, kind);

	filter[words.first] |= UINT64_C(1) << tenant->seat;
	filter[words.second] |= UINT64_C(1) << tenant->seat;
}

void roster_tell(struct roster *roster, const struct tenant *actor, struct inode_id id,
                 enum notice_kind kind)
{
	struct notice notice = {.kind = kind, .ino = id.ino, .name = span_of_text("")};
	struct words words = words_of(id, kind);
	uint64_t seats = 0;

	for (size_t i = 0; i < ARRAY_SIZE(roster->filters); i++)
		seats |= roster->filters[i][words.first] & roster->filters[i][words.second];
	if (!seats)
		return;
	pthread_rwlock_rdlock(&roster->lock);
	for (; seats; seats &= seats - 1) {
		struct list *seat = &roster->seats[__builtin_ctzll(seats)];

		/* Inode numbers mean the same in all exports that are rooted on one device. */
		list_for_each(tenant, seat, struct tenant, seat_link)
			if ((tenant != actor || kind == NOTICE_UNLOCKED) &&
			    tenant->tree->volume.device == actor->tree->volume.device)
				mailbox_post(&tenant->mailbox, &notice, false);
	}
	pthread_rwlock_unlock(&roster->lock);
}

void roster_age(struct roster *roster)
{
	uint64_t now_ns = monotonic_ns();
	unsigned older = !roster->current;

	if (now_ns - roster->rotated_ns < INTEREST_NS)
		return;
	for (size_t i = 0; i < FILTER_WORDS; i++)
		if (atomic_load_explicit(&roster->filters[older][i], memory_order_relaxed))
			roster->filters[older][i] = 0;
	roster->current = older;
	roster->rotated_ns = now_ns;
}
