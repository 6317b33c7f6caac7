/* Keeping a mapping from undoing a write that went round the kernel's cache.
 *
 * The kernel drops such a write's pages before it tells us of the write. In between, a mapping can
 * read one afresh and change other bytes of it, and it would be written back with the old ones. So
 * we keep the write's bytes and lay them over that page. The kernel reads a page again, or writes
 * to it, only once the old one has been written back, and that ends the patch. So does the next
 * such write, which begins after the page was dropped. */
#include <stdlib.h>

#include "client/cache/internal.h"

#define SMALLEST_PAGE (4 * KIB)

struct patch {
	struct list link;
	struct extent extent; /* within one page */
	char bytes[];
};

void patches_add(struct open_node *open, struct extent write, const char *bytes)
{
	uint64_t end = MIN(write.end, open->read.end);

	for (uint64_t at = MAX(write.start, open->read.start); at < end;) {
		struct extent extent = {at, MIN(end, ROUND_UP(at + 1, SMALLEST_PAGE))};
		struct patch *patch = xcalloc(1, sizeof(*patch) + extent.end - at);

		patch->extent = extent;
		memcpy(patch->bytes, bytes + (at - write.start), extent.end - at);
		list_append(&open->patches, &patch->link);
		at = extent.end;
	}
}

void patches_drop(struct open_node *open, struct extent extent)
{
	extent = (struct extent){extent.start / SMALLEST_PAGE * SMALLEST_PAGE,
	                         ROUND_UP(extent.end, SMALLEST_PAGE)};
	list_for_each(patch, &open->patches, struct patch, link) {
		if (extents_overlap(patch->extent, extent)) {
			list_remove(&patch->link);
			free(patch);
		}
	}
}

void cache_pages_read(struct node *node, struct extent pages)
{
	patches_drop(cached(node)->open, pages);
}

void cache_patch_pages(struct node *node, struct extent pages, char *bytes)
{
	list_for_each(patch, &cached(node)->open->patches, struct patch, link) {
		uint64_t start = MAX(patch->extent.start, pages.start),
			 end = MIN(patch->extent.end, pages.end);

		if (start < end)
			memcpy(bytes + (start - pages.start),
			       patch->bytes + (start - patch->extent.start), end - start);
	}
}

void patches_carry(struct archive *archive, struct open_node *open)
{
	size_t count = archive_count(archive, list_length(&open->patches));
	struct list *at = open->patches.next;

	for (size_t i = 0; i < count; i++) {
		struct patch *patch = archive->is_loading
		                              ? xcalloc(1, sizeof(*patch) + SMALLEST_PAGE)
		                              : container_of(at, struct patch, link);

		if (archive->is_loading)
			list_append(&open->patches, &patch->link);
		at = patch->link.next;
		ARCHIVE(archive, patch->extent.start);
		ARCHIVE(archive, patch->extent.end);
		if (archive_expect(archive,
		                   patch->extent.end - patch->extent.start <= SMALLEST_PAGE))
			archive_bytes(archive, patch->bytes,
			              patch->extent.end - patch->extent.start);
	}
}
