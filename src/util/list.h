/* Intrusive circular lists. An item outside any list points to itself, or is all zeros. */
#pragma once

#include "util/base.h"

struct list {
	struct list *next, *previous;
};

static inline void list_init(struct list *list)
{
	list->next = list->previous = list;
}

static inline bool list_is_empty(const struct list *list)
{
	return list->next == list;
}

static inline bool list_is_linked(const struct list *item)
{
	return item->next && item->next != item;
}

/* Adds at the tail. Given an item in place of the list, adds just before that item. */
static inline void list_append(struct list *list, struct list *item)
{
	item->next = list;
	item->previous = list->previous;
	list->previous->next = item;
	list->previous = item;
}

static inline void list_prepend(struct list *list, struct list *item)
{
	list_append(list->next, item);
}

/* Harmless on an item that is in no list. */
static inline void list_remove(struct list *item)
{
	if (item->next) {
		item->previous->next = item->next;
		item->next->previous = item->previous;
	}
	list_init(item);
}

/* Moves all of `from` to the tail of `to`. */
static inline void list_splice(struct list *to, struct list *from)
{
	if (list_is_empty(from))
		return;
	from->next->previous = to->previous;
	from->previous->next = to;
	to->previous->next = from->next;
	to->previous = from->previous;
	list_init(from);
}

static inline void *list_first_at(const struct list *list, size_t offset)
{
	return list_is_empty(list) ? NULL : (char *)list->next - offset;
}

static inline void *list_after_at(const struct list *list, const struct list *item, size_t offset)
{
	return item->next == list ? NULL : (char *)item->next - offset;
}

static inline void *list_pop_at(struct list *list, size_t offset)
{
	struct list *item = list->next;

	if (item == list)
		return NULL;
	list->next = item->next;
	item->next->previous = list;
	list_init(item);
	return (char *)item - offset;
}

/* The first item, or NULL. list_pop() also removes it. */
#define list_first(list, type, member) ((type *)list_first_at(list, offsetof(type, member)))
#define list_pop(list, type, member) ((type *)list_pop_at(list, offsetof(type, member)))

/* Declares `item` and visits each in order. The body may remove or free `item`, and no other. */
#define list_for_each(item, head, type, member)                                                 \
	for (type *item = list_first(head, type, member), *after_##item;                        \
	     item &&                                                                            \
	     (after_##item = list_after_at(head, &item->member, offsetof(type, member)), true); \
	     item = after_##item)

static inline size_t list_length(const struct list *head)
{
	size_t count = 0;

	for (const struct list *at = head->next; at != head; at = at->next)
		count++;
	return count;
}
