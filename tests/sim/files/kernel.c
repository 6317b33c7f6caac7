/* The kernel's inodes and pages, its requests, and what the client tells it. */
#include "sim/files/kernel.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "client/ops/names.h"

static void await_process(struct kernel *kernel)
{
	while (kernel->stopped_until_ns > now_ns())
		fiber_sleep(kernel->stopped_until_ns - now_ns());
}

static void answered(struct call *call)
{
	struct answer *answer = call->context;

	answer->has_come = true;
	answer->error = call->error;
	answer->reply = call->reply;
	answer->found = call->found;
	answer->opened = call->opened;
	answer->keep_pages = call->keep_pages;
	if (!call->error && call->request.op == OP_READ && call->reply.data.length)
		memcpy(answer->data, call->reply.data.at, call->reply.data.length);
	if (answer->on_reply)
		answer->on_reply(answer, call);
	fibers_wake(answer);
}

struct call *kernel_call(struct thread *thread, struct answer *answer)
{
	struct client *client = thread->kernel->client;

	fiber_preempt();
	await_process(thread->kernel);

	struct call *call =
		call_new(client_lane(client, pick(client->lane_count)), answered, answer);

	answer->has_come = false;
	call_set_caller(call, thread->tid, &(struct caller){0});
	return call;
}

int kernel_await(struct answer *answer)
{
	while (!answer->has_come)
		fiber_block(answer);
	fiber_preempt();
	return answer->error;
}

void kernel_lock(bool *is_locked)
{
	while (*is_locked)
		fiber_block(is_locked);
	*is_locked = true;
}

void kernel_unlock(bool *is_locked)
{
	*is_locked = false;
	fibers_wake(is_locked);
}

struct page *page_get(struct kernel_inode *inode, unsigned index)
{
	if (!inode->pages[index]) {
		inode->pages[index] = xcalloc(1, sizeof(struct page));
		inode->pages[index]->references = 1;
	}
	inode->pages[index]->references++;
	return inode->pages[index];
}

void page_put(struct page *page)
{
	if (page && !--page->references)
		free(page);
}

void pages_drop(struct kernel_inode *inode, struct extent extent)
{
	inode->has_listing = false;
	for (unsigned index = 0; index < ARRAY_SIZE(inode->pages); index++) {
		if (!inode->pages[index] ||
		    !extents_overlap(extent, (struct extent){index * PAGE, (index + 1) * PAGE}))
			continue;

		struct page *page = page_get(inode, index);

		kernel_lock(&page->is_locked);
		if (inode->pages[index] == page) {
			inode->pages[index] = NULL;
			page->references--;
		}
		kernel_unlock(&page->is_locked);
		page_put(page);
	}
}

void pages_truncate(struct kernel_inode *inode, uint64_t size)
{
	struct page *last = inode->pages[MIN(size, FILE_MAX) / PAGE];

	if (last && size % PAGE)
		memset(last->bytes + size % PAGE, 0, PAGE - size % PAGE);
	pages_drop(inode, (struct extent){ROUND_UP(size, PAGE), ALL_BYTES.end});
}

void kernel_apply(struct kernel *kernel, struct kernel_inode *inode,
                  const struct attributes *attributes, uint64_t asked_version)
{
	uint64_t old_size = inode->size;
	bool crossed = asked_version &&
	               (inode->attribute_version > asked_version || inode->size_is_unstable);

	trace("kernel %u: %s size %llu of %u, for %u ms", kernel->index,
	      crossed ? "ignores" : "takes", (unsigned long long)attributes->size, inode->ino,
	      attributes->grant_ms);
	if (crossed)
		return;
	inode->attribute_version = ++kernel->attribute_version;
	inode->valid_until_ns = now_ns() + MS(attributes->grant_ms);
	inode->size_is_invalid = inode->all_is_invalid = false;
	inode->size = attributes->size;
	inode->version = attributes->blocks;
	if (old_size != inode->size) {
		fiber_preempt();
		pages_truncate(inode, attributes->size);
		pages_drop(inode, ALL_BYTES);
	}
}

struct kernel_inode *kernel_get_inode(struct kernel *kernel, struct node *node,
                                      const struct attributes *attributes, uint64_t asked_version)
{
	struct kernel_inode *inode = &kernel->inodes[node->ino];

	if (!inode->node)
		*inode = (struct kernel_inode){
			.node = node, .ino = (unsigned)node->ino, .size = attributes->size};
	inode->lookups++;
	kernel_apply(kernel, inode, attributes, asked_version);
	return inode;
}

int kernel_getattr(struct thread *thread, struct kernel_inode *inode, bool needs_size,
                   struct attributes *seen)
{
	uint64_t version = thread->kernel->attribute_version;
	struct answer answer = {0};

	if (seen)
		*seen = (struct attributes){.size = inode->size, .blocks = inode->version};
	if (!inode->all_is_invalid && !(needs_size && inode->size_is_invalid) &&
	    inode->valid_until_ns > now_ns())
		return 0;
	client_getattr(kernel_call(thread, &answer), inode->node);
	if (kernel_await(&answer))
		return answer.error;
	kernel_apply(thread->kernel, inode, &answer.reply.entry.attributes, version);
	if (seen)
		*seen = answer.reply.entry.attributes;
	return 0;
}

static struct kernel_inode *cached_inode(struct kernel *kernel, const struct node *node)
{
	return kernel->inodes[node->ino].node == node ? &kernel->inodes[node->ino] : NULL;
}

static void drop_attributes(void *owner, const struct node *node)
{
	struct kernel_inode *inode = cached_inode(owner, node);
	struct kernel *kernel = owner;

	trace("kernel %u: drops the attributes of %u", kernel->index, (unsigned)node->ino);
	if (!inode)
		return;
	inode->attribute_version = ++kernel->attribute_version;
	inode->all_is_invalid = true;
	inode->invalidated_ns = now_ns();
}

static void drop_pages(void *owner, const struct node *node, struct extent pages)
{
	fiber_preempt();
	drop_attributes(owner, node);
	if (pages.end && cached_inode(owner, node) &&
	    (world.undone != UNDONE_LAST_PAGE || !pages.start))
		pages_drop(cached_inode(owner, node), pages);
	trace("kernel %u: has dropped pages of %u from %llu", ((struct kernel *)owner)->index,
	      (unsigned)node->ino, (unsigned long long)pages.start);
}

static void raise_size(struct kernel *kernel, struct kernel_inode *inode, uint64_t size)
{
	trace("kernel %u: raises the size of %u to %llu", kernel->index, inode->ino,
	      (unsigned long long)size);
	if (size <= inode->size)
		return;
	inode->attribute_version = ++kernel->attribute_version;
	inode->size = size;
	inode->size_is_invalid = true;
}

/* A lane does this too, and then it must not have to wait. */
static void extend(void *owner, const struct node *node, uint64_t size)
{
	struct kernel_inode *inode = cached_inode(owner, node);

	if (fiber_is_running())
		fiber_preempt();
	if (!inode || world.undone == UNDONE_EXTENDING)
		return;
	raise_size(owner, inode, size);

	struct page *page = page_get(inode, (unsigned)(size - 1) / PAGE);

	INSIST(fiber_is_running() || !page->is_locked, "a lane waits for a page");
	kernel_lock(&page->is_locked);
	kernel_unlock(&page->is_locked);
	page_put(page);
	drop_attributes(owner, node);
	if (world.undone != UNDONE_LAST_PAGE)
		pages_drop(inode, (struct extent){size - 1, size});
}

static bool store(void *owner, const struct node *node, struct span contents)
{
	struct kernel_inode *inode = cached_inode(owner, node);
	struct page *page = page_get(inode, 0);

	INSIST(!page->is_locked, "a lane waits for a page");
	raise_size(owner, inode, contents.length);
	memcpy(page->bytes, contents.at, contents.length);
	if (!page->is_current && inode->size == contents.length) {
		memset(page->bytes + contents.length, 0, PAGE - contents.length);
		page->is_current = true;
	}
	page_put(page);
	return true;
}

static void expire_name(void *owner, const struct node *parent, const char *name)
{
	fiber_preempt();

	struct kernel_inode *directory = cached_inode(owner, parent);

	if (!directory)
		return;
	kernel_lock(&directory->is_locked);
	trace("kernel %u: expires %u/%s", ((struct kernel *)owner)->index, directory->ino, name);
	for (enum name child = NAME_A; child < NAME_COUNT; child++) {
		if (!strcmp(name, name_texts[child]) && world.undone != UNDONE_MISSING_NAMES)
			directory->missing_until_ns[child] = 0;
		if (directory->children[child] && !strcmp(name, name_texts[child])) {
			directory->children[child]->valid_until_ns = 0;
			directory->size_is_invalid = true;
			directory->changes++;
		}
	}
	kernel_unlock(&directory->is_locked);
}

static void invalidate(void *owner)
{
	struct kernel *kernel = owner;

	fiber_preempt();
	await_process(kernel);
	client_invalidate(kernel->client);
}

static void wake(void *owner)
{
	fiber_start(invalidate, owner);
}

static void attached(struct call *call)
{
	struct kernel *kernel = call->context;

	INSIST(!call->error, "cannot attach");
	client_adopt_root(kernel->client, &call->reply);
	kernel->inodes[ROOT_INO] =
		(struct kernel_inode){.node = kernel->client->root, .ino = ROOT_INO};
}

struct kernel *kernel_new(unsigned index)
{
	static const struct kernel_ops ops = {.drop_attributes = drop_attributes,
	                                      .wake = wake,
	                                      .drop_pages = drop_pages,
	                                      .extend = extend,
	                                      .store = store,
	                                      .expire_name = expire_name};
	struct kernel *kernel = xcalloc(1, sizeof(*kernel));
	struct loop *loops[ARRAY_SIZE(kernel->lanes)];
	struct client_config config = {.target = SIM_TARGET,
	                               .key = sim_key,
	                               .policy = POLICY_ROUND_ROBIN,
	                               .lane_count = 1 + pick(ARRAY_SIZE(loops)),
	                               /* Seldom, so that an idle hour is cheap. */
	                               .heartbeat_ms = 10000,
	                               .path_timeout_ms = 15000,
	                               .max_reconnects = -1,
	                               .cache = pick(3) ? CACHE_AUTO : CACHE_LOOSE};

	kernel->index = index;
	kernel->is_loose = config.cache == CACHE_LOOSE;
	kernel->attribute_version = 1;
	kernel->host = (struct host){&world.sim->fabric, 16, .is_product = true};
	list_init(&kernel->dentries);
	for (unsigned i = 0; i < config.lane_count; i++) {
		sim_add_actor(world.sim, &kernel->lanes[i]);
		loops[i] = kernel->lanes[i].loop;
	}
	kernel->client = client_new_on(
		&config, loops, (struct transport_maker){fabric_transport_new, &kernel->host});
	client_set_kernel(kernel->client, &ops, kernel);
	for (unsigned rail = 0; rail < 2; rail++) {
		struct url url = sim_url(rail);

		session_add_path(kernel->client->session, &url, 0);
	}

	struct call *attach = call_new(client_lane(kernel->client, 0), attached, kernel);

	attach->request.op = OP_ATTACH;
	attach->raw = true;
	call_start(attach);
	SIM_AWAIT(world.sim, kernel->client->root, MS(1000));
	return kernel;
}

void kernel_evict(struct kernel *kernel)
{
	for (unsigned ino = ROOT_INO;
	     ino < INODES_MAX && !kernel->calls && kernel->stopped_until_ns < now_ns(); ino++) {
		struct kernel_inode *inode = &kernel->inodes[ino];

		if (!inode->node || inode->opens || !S_ISREG(inode->node->type) ||
		    world.fibers > world.programs)
			continue;
		for (unsigned above = ROOT_INO; above < ROOT_INO + 3; above++)
			for (enum name name = NAME_A; name < NAME_COUNT; name++)
				if (kernel->inodes[above].children[name] &&
				    kernel->inodes[above].children[name]->inode == inode)
					kernel->inodes[above].children[name] = NULL;
		trace("kernel %u: evicts %u", kernel->index, ino);
		pages_drop(inode, ALL_BYTES);
		client_forget(kernel->client, inode->node->id, inode->lookups);
		inode->node = NULL;
	}
}

static void closed(void *client)
{
	((struct client *)client)->closed = true;
}

static bool is_idle(const struct client *client)
{
	for (unsigned i = 0; i < client->lane_count; i++)
		if (!list_is_empty(&client->lanes[i].running))
			return false;
	return client->closed && !world.fibers;
}

void kernel_close(struct kernel *kernel)
{
	kernel->client->closing = true;
	client_set_kernel(kernel->client, NULL, NULL);
	session_close(kernel->client->session, closed);
}

void kernel_free(struct kernel *kernel)
{
	SIM_AWAIT(world.sim, is_idle(kernel->client), MS(10000));
	for (unsigned i = 0; i < kernel->client->lane_count; i++)
		list_remove(&kernel->lanes[i].link);
	client_free(kernel->client);
	fabric_forget_host(&kernel->host);
	for (unsigned ino = ROOT_INO; ino < INODES_MAX; ino++)
		pages_drop(&kernel->inodes[ino], ALL_BYTES);
	list_for_each(dentry, &kernel->dentries, struct dentry, link)
		free(dentry);
	free(kernel);
}
