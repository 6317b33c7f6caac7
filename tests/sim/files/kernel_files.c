/* The kernel's system calls on open files. */
#include "client/ops/io.h"
#include "client/ops/lock.h"
#include "client/ops/names.h"
#include "client/ops/open.h"
#include "client/ops/ring.h"
#include "sim/files/kernel.h"

struct page_read {
	struct answer answer;
	struct kernel *kernel;
	struct kernel_inode *inode;
	struct page *page;
	uint64_t offset, asked_version;
};

static void end_page_read(struct answer *answer, struct call *call)
{
	struct page_read *read = container_of(answer, struct page_read, answer);
	uint32_t length = answer->error ? 0 : answer->reply.data.length;
	struct kernel_inode *inode = read->inode;

	memset(read->page->bytes, 0, PAGE);
	memcpy(read->page->bytes, answer->data, length);
	trace("kernel %u: has read %llu+%u of %u", read->kernel->index,
	      (unsigned long long)read->offset, length, inode->ino);
	if (!answer->error && length < PAGE && read->asked_version >= inode->attribute_version &&
	    read->offset + length < inode->size && !inode->size_is_unstable) {
		inode->attribute_version = ++read->kernel->attribute_version;
		inode->size = read->offset + length;
		if (!length)
			inode->invalidated_ns = now_ns();
	}
	read->page->is_current = !answer->error;
	kernel_unlock(&read->page->is_locked);
}

/* Read-ahead ends as the reply is written, and a single page's read when its thread wakes. */
static int fill_page(struct thread *thread, struct descriptor *fd, struct page *page,
                     uint32_t offset)
{
	struct page_read read = {.answer.on_reply = pick(4) ? end_page_read : NULL,
	                         .kernel = thread->kernel,
	                         .inode = fd->inode,
	                         .page = page,
	                         .offset = offset,
	                         .asked_version = thread->kernel->attribute_version};

	client_read(kernel_call(thread, &read.answer), fd->file, offset, PAGE);
	kernel_await(&read.answer);
	if (!read.answer.on_reply)
		end_page_read(&read.answer, NULL);
	return read.answer.error;
}

/* Returns a page that is current, or NULL with the error. */
static struct page *current_page(struct thread *thread, struct descriptor *fd, unsigned index,
                                 int *error)
{
	while (!*error) {
		struct page *page = page_get(fd->inode, index);

		if (!page->is_current) {
			kernel_lock(&page->is_locked);
			if (page->is_current || fd->inode->pages[index] != page)
				kernel_unlock(&page->is_locked);
			else
				*error = fill_page(thread, fd, page, index * PAGE);
		}
		if (page->is_current && fd->inode->pages[index] == page)
			return page;
		page_put(page);
	}
	return NULL;
}

int sys_read(struct thread *thread, struct descriptor *fd, uint32_t offset, uint32_t length,
             bool asks_size, uint8_t *bytes)
{
	struct kernel_inode *inode = fd->inode;
	int error = asks_size && offset + length > inode->size
	                    ? kernel_getattr(thread, inode, true, NULL)
	                    : 0;
	uint32_t at = offset;

	while (!error && at < MIN(offset + length, inode->size)) {
		struct page *page = current_page(thread, fd, at / PAGE, &error);
		uint64_t end = MIN(MIN(offset + length, inode->size), ROUND_UP(at + 1, PAGE));

		for (; page && at < end; at++)
			bytes[at - offset] = page->bytes[at % PAGE];
		page_put(page);
	}
	return error ? error : (int)(at - offset);
}

static int send_write(struct thread *thread, struct descriptor *fd, struct extent extent,
                      uint8_t number)
{
	struct answer answer = {0};

	memset(answer.data, number, sizeof(answer.data));
	client_write(kernel_call(thread, &answer), fd->file, extent.start,
	             span_of(answer.data, extent.end - extent.start), false,
	             fd->appends ? WRITE_APPEND : WRITE_BEHIND);
	return kernel_await(&answer);
}

static int write_round_cache(struct thread *thread, struct descriptor *fd, struct extent extent,
                             uint8_t number)
{
	pages_drop(fd->inode, extent);
	return send_write(thread, fd, extent, number);
}

/* Within one page, which stays locked only if it is not current. */
static int write_through_cache(struct thread *thread, struct descriptor *fd, struct extent extent,
                               uint8_t number)
{
	struct page *page = NULL;

	for (unsigned index = (unsigned)extent.start / PAGE; !page;) {
		page = page_get(fd->inode, index);
		kernel_lock(&page->is_locked);
		if (fd->inode->pages[index] != page) {
			kernel_unlock(&page->is_locked);
			page_put(page);
			page = NULL;
		}
	}
	memset(page->bytes + extent.start % PAGE, number, extent.end - extent.start);
	page->is_current |= extent.end - extent.start == PAGE;

	bool stays_locked = !page->is_current;

	if (!stays_locked)
		kernel_unlock(&page->is_locked);

	int error = send_write(thread, fd, extent, number);

	page->is_current &= !error;
	if (stays_locked)
		kernel_unlock(&page->is_locked);
	page_put(page);
	return error;
}

int sys_write(struct thread *thread, struct descriptor *fd, uint32_t offset, uint32_t length,
              uint8_t number)
{
	struct kernel_inode *inode = fd->inode;

	kernel_lock(&inode->is_locked);

	uint64_t start = fd->appends ? inode->size : offset;
	struct extent extent = {start, start + length};

	inode->size_is_unstable = !fd->file->direct && extent.end > inode->size;

	int error = extent.end > FILE_MAX
	                    ? -EFBIG
	                    : (fd->file->direct ? write_round_cache
	                                        : write_through_cache)(thread, fd, extent, number);

	inode->attribute_version = ++thread->kernel->attribute_version;
	inode->size = error ? inode->size : MAX(inode->size, extent.end);
	inode->size_is_invalid = true;
	inode->size_is_unstable = false;
	inode->invalidated_ns = now_ns();
	kernel_unlock(&inode->is_locked);
	return error;
}

int ring_read(struct thread *thread, struct descriptor *fd, uint32_t offset, uint32_t length,
              uint8_t *bytes)
{
	struct answer answer = {0};

	client_ring_read(kernel_call(thread, &answer), fd->file, offset,
	                 (struct ring_bytes){.length = length});
	if (kernel_await(&answer))
		return answer.error;
	memcpy(bytes, answer.data, answer.reply.data.length);
	return (int)answer.reply.data.length;
}

int ring_write(struct thread *thread, struct descriptor *fd, uint32_t offset, uint32_t length,
               uint8_t number)
{
	struct answer answer = {0};

	if ((fd->appends ? fd->inode->size : offset) + length > FILE_MAX)
		return -EFBIG;
	memset(answer.data, number, length);
	client_ring_write(kernel_call(thread, &answer), fd->file, offset,
	                  (struct ring_bytes){(char *)answer.data, length, NULL},
	                  fd->appends ? WRITE_APPEND : 0, false);
	return kernel_await(&answer);
}

int sys_seek_end(struct thread *thread, struct descriptor *fd)
{
	kernel_lock(&fd->inode->is_locked);

	int error = kernel_getattr(thread, fd->inode, true, NULL);

	kernel_unlock(&fd->inode->is_locked);
	return error ? error : (int)fd->inode->size;
}

int kernel_truncate(struct thread *thread, struct kernel_inode *inode, struct file *file,
                    uint32_t size)
{
	struct answer answer = {0};

	kernel_lock(&inode->is_locked);
	overlap_begin(&thread->kernel->truncations[inode->ino]);
	inode->size_is_unstable = true;

	uint64_t version = thread->kernel->attribute_version;

	client_setattr(kernel_call(thread, &answer), inode->node, file,
	               &(struct change){.bits = CHANGE_SIZE, .size = size});
	if (!kernel_await(&answer)) {
		if (inode->attribute_version > version)
			answer.reply.entry.attributes.grant_ms = 0;
		kernel_apply(thread->kernel, inode, &answer.reply.entry.attributes, 0);
	}
	trace("thread %u of mount %u, with id %u: truncating %u gives %d", (unsigned)thread->owner,
	      thread->kernel->index, thread->tid, inode->ino, answer.error);
	inode->size_is_unstable = false;
	overlap_end(&thread->kernel->truncations[inode->ino]);
	kernel_unlock(&inode->is_locked);
	return answer.error;
}

int sys_flock(struct thread *thread, struct descriptor *fd, enum lock_type type)
{
	struct lock lock = {.owner = thread->owner, .end = LOCK_END_OF_FILE, .type = type};
	struct answer answer = {0};

	fd->inode->locked_ns = UINT64_MAX;
	client_lock_range(kernel_call(thread, &answer), fd->file, &lock,
	                  LOCK_FLOCK | (type == LOCK_TYPE_NONE ? 0 : LOCK_WAITING));
	kernel_await(&answer);
	fd->inode->locked_ns = now_ns();
	return answer.error;
}

void sys_close(struct thread *thread, struct descriptor *fd)
{
	struct client *client = thread->kernel->client;
	struct answer answer = {0};

	if (fd->directory) {
		directory_free(client, fd->directory);
	} else if (fd->file) {
		client_flush(kernel_call(thread, &answer), fd->file, thread->owner);
		kernel_await(&answer);
		client_release(client_lane(client, pick(client->lane_count)), fd->file);
		fd->inode->opens--;
	}
	*fd = (struct descriptor){0};
}
