#include "server/notify/queue.h"

#include <stdlib.h>

#define LETTERS_MAX 2048
#define PAUSE_NS (2 * NS_PER_MS)

struct letter {
	struct list link;
	struct hash_link unsent_link;
	uint64_t number, ino;
	uint8_t kind, name_length;
	bool sent;
	char name[];
};

void mailbox_init(struct mailbox *mailbox)
{
	*mailbox = (struct mailbox){0};
	pthread_mutex_init(&mailbox->mutex, NULL);
	list_init(&mailbox->letters);
	/* Far from any number that the client has from an earlier mailbox. */
	random_bytes(&mailbox->last, sizeof(mailbox->last));
	mailbox->acknowledged = mailbox->last = (mailbox->last >> 2) + 1;
}

static void discard_through(struct mailbox *mailbox, uint64_t number)
{
	list_for_each(letter, &mailbox->letters, struct letter, link) {
		if (letter->number > number)
			break;
		if (!letter->sent)
			hash_remove(&mailbox->unsent, &letter->unsent_link);
		list_remove(&letter->link);
		mailbox->count--;
		free(letter);
	}
}

void mailbox_fini(struct mailbox *mailbox)
{
	discard_through(mailbox, UINT64_MAX);
	hash_fini(&mailbox->unsent);
	pthread_mutex_destroy(&mailbox->mutex);
}

static void wake_reader(struct mailbox *mailbox)
{
	struct mailbox_reader *reader = mailbox->reader;

	mailbox->reader = NULL;
	if (reader)
		loop_post(reader->loop, &reader->wake);
}

static void miss(struct mailbox *mailbox)
{
	discard_through(mailbox, UINT64_MAX);
	mailbox->last_move = mailbox->missed = ++mailbox->last;
}

static struct notice notice_of(const struct letter *letter)
{
	return (struct notice){letter->kind, letter->ino,
	                       span_of(letter->name, letter->name_length)};
}

/* The number of the letter that says this. */
static uint64_t file_letter(struct mailbox *mailbox, const struct notice *notice)
{
	uint64_t hash =
		hash_bytes(notice->ino, notice->name.at, notice->name.length) + notice->kind;

	hash_for_each(letter, &mailbox->unsent, hash, struct letter, unsent_link)
		if (letter->kind == notice->kind && letter->ino == notice->ino &&
		    span_equal(notice_of(letter).name, notice->name))
			return letter->number;
	if (mailbox->count == LETTERS_MAX)
		miss(mailbox);

	struct letter *letter = xmalloc(sizeof(*letter) + notice->name.length);

	*letter = (struct letter){.number = ++mailbox->last,
	                          .ino = notice->ino,
	                          .kind = notice->kind,
	                          .name_length = (uint8_t)notice->name.length};
	if (letter->name_length)
		memcpy(letter->name, notice->name.at, letter->name_length);
	list_append(&mailbox->letters, &letter->link);
	hash_insert(&mailbox->unsent, &letter->unsent_link, hash);
	mailbox->count++;
	return letter->number;
}

void mailbox_post(struct mailbox *mailbox, const struct notice *notice, bool moves_paths)
{
	pthread_mutex_lock(&mailbox->mutex);

	uint64_t number = file_letter(mailbox, notice);

	if (moves_paths && number > mailbox->last_move)
		mailbox->last_move = number;
	wake_reader(mailbox);
	pthread_mutex_unlock(&mailbox->mutex);
}

void mailbox_post_missed(struct mailbox *mailbox)
{
	pthread_mutex_lock(&mailbox->mutex);
	miss(mailbox);
	wake_reader(mailbox);
	pthread_mutex_unlock(&mailbox->mutex);
}

bool mailbox_wait(struct mailbox *mailbox, uint64_t have, struct mailbox_reader *reader)
{
	pthread_mutex_lock(&mailbox->mutex);
	if (have >= mailbox->acknowledged && have <= mailbox->last) {
		mailbox->acknowledged = have;
		discard_through(mailbox, have);
	} else if (have) {
		miss(mailbox);
	}

	bool waits = have == mailbox->last && !mailbox->closed;

	if (waits) {
		wake_reader(mailbox);
		mailbox->reader = reader;
	}
	pthread_mutex_unlock(&mailbox->mutex);
	return waits;
}

void mailbox_collect(struct mailbox *mailbox, struct writer *writer, struct file_reply *reply)
{
	pthread_mutex_lock(&mailbox->mutex);
	mailbox->collected_ns = monotonic_ns();
	reply->offset = MAX(mailbox->acknowledged, mailbox->missed);
	reply->flags = mailbox->missed > mailbox->acknowledged ? NOTICES_MISSED : 0;
	list_for_each(letter, &mailbox->letters, struct letter, link) {
		struct notice notice = notice_of(letter);

		if (!notice_write(writer, &notice))
			break;
		if (!letter->sent)
			hash_remove(&mailbox->unsent, &letter->unsent_link);
		letter->sent = true;
		reply->offset = letter->number;
	}
	pthread_mutex_unlock(&mailbox->mutex);
}

uint64_t mailbox_pause_ns(struct mailbox *mailbox)
{
	pthread_mutex_lock(&mailbox->mutex);

	uint64_t since_ns = monotonic_ns() - mailbox->collected_ns;
	bool is_hurried =
		since_ns >= PAUSE_NS || mailbox->closed || mailbox->count > LETTERS_MAX / 16;

	pthread_mutex_unlock(&mailbox->mutex);
	return is_hurried ? 0 : PAUSE_NS - since_ns;
}

void mailbox_close(struct mailbox *mailbox)
{
	pthread_mutex_lock(&mailbox->mutex);
	mailbox->closed = true;
	wake_reader(mailbox);
	pthread_mutex_unlock(&mailbox->mutex);
}
