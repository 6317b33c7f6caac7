/* plaitfs quota: the caller's use and limits, from the server's own file system. */
#include "fuse/quota.h"

#include <fcntl.h>
#include <grp.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#include "cli/commands/command.h"
#include "cli/control/mounts.h"
#include "cli/view/page.h"
#include "cli/view/rates.h"
#include "proto/message.h"
#include "util/text/units.h"

static json_t *describe_allowance(const struct allowance *allowance)
{
	json_t *item = json_object();

	json_set_count(item, "used", allowance->used);
	json_set_count(item, "soft_limit", allowance->soft);
	json_set_count(item, "hard_limit", allowance->hard);
	json_set_count(item, "grace_ends", allowance->deadline);
	return item;
}

static json_t *describe_quota(const struct quota *quota)
{
	const struct group *group = quota->is_group ? getgrgid(quota->id) : NULL;
	json_t *name = !quota->is_group ? user_name(quota->id)
	               : group          ? json_text(group->gr_name)
	                                : json_sprintf("%u", quota->id);

	return json_pack("{ss sI so so so}", "type", quota->is_group ? "group" : "user", "id",
	                 (json_int_t)quota->id, "name", name, "bytes",
	                 describe_allowance(&quota->bytes), "files",
	                 describe_allowance(&quota->files));
}

/* A quota belongs to a file system, and several may lie within one export. */
static int ask(const char *path, json_t *all, struct failure *failure)
{
	char data[INLINE_DATA_MAX];
	struct statvfs space;
	struct quota quota;
	int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	int length = fd < 0 || fstatvfs(fd, &space) ? -1 : ioctl(fd, QUOTA_IOCTL, data),
	    error = -errno;

	if (fd >= 0)
		close(fd);
	if (length < 0)
		return fail(failure, error, "%s: %s", path,
		            error == -ENOTTY
		                    ? "release 0.1.0 has no quotas: unmount and mount again"
		            : error == -EACCES
		                    ? "you may not list it; name a directory of your own there"
		                    : error_text(error));

	json_t *answer = json_object(), *quotas = json_array();

	for (struct reader reader = reader_of(data, (size_t)length); quota_read(&reader, &quota);)
		json_array_append_new(quotas, describe_quota(&quota));
	json_set_text(answer, "directory", path);
	json_set_count(answer, "size_bytes", (uint64_t)space.f_blocks * space.f_frsize);
	json_set_count(answer, "available_bytes", (uint64_t)space.f_bavail * space.f_frsize);
	json_object_set_new(answer, "quotas", quotas);
	json_array_append_new(all, answer);
	return 0;
}

/* The top of an export of home directories often cannot be listed. */
static const char *readable_part(const struct mounted *mounted)
{
	const char *home = getenv("HOME");
	size_t length = strlen(mounted->directory);

	return home && !strncmp(home, mounted->directory, length) && home[length] == '/' &&
	                       access(mounted->directory, R_OK)
	               ? home
	               : mounted->directory;
}

static void add_allowance(struct table *table, const json_t *allowance,
                          void (*add)(struct table *, double))
{
	static const char *const limits[] = {"soft_limit", "hard_limit"};

	add(table, rate_of(allowance, "used"));
	for (size_t i = 0; i < ARRAY_SIZE(limits); i++)
		if (json_get_count(allowance, limits[i]))
			add(table, rate_of(allowance, limits[i]));
		else
			table_add_text(table, "");
}

static void warn_if_over(struct page *page, const json_t *quota, const char *kind)
{
	const json_t *allowance = json_object_get(quota, kind);
	uint64_t hard = json_get_count(allowance, "hard_limit"),
		 soft = json_get_count(allowance, "soft_limit");
	uint64_t used = json_get_count(allowance, "used");
	double left_s = rate_of(allowance, "grace_ends") - (double)time(NULL);
	bool is_over_soft = soft && used > soft;
	char left[UNITS_TEXT_MAX];

	if ((hard && used >= hard) || (is_over_soft && left_s <= 0))
		page_line(page, STYLE_BAD, "%s %s can store no more %s.",
		          json_get_text(quota, "type"), json_get_text(quota, "name"), kind);
	else if (is_over_soft)
		page_line(page, STYLE_WARNING,
		          "%s %s is over its soft limit on %s, which becomes hard in %s.",
		          json_get_text(quota, "type"), json_get_text(quota, "name"), kind,
		          format_time(left_s * 1e6, left));
}

static void print_answer(struct page *page, const json_t *answer)
{
	char available[UNITS_TEXT_MAX], size[UNITS_TEXT_MAX];
	const json_t *quotas = json_object_get(answer, "quotas"), *quota;
	size_t i;

	if (page->lines)
		page_gap(page);
	page_line(page, STYLE_BOLD, "%s: %s free of %s", json_get_text(answer, "directory"),
	          format_size(rate_of(answer, "available_bytes"), available),
	          format_size(rate_of(answer, "size_bytes"), size));
	if (!json_array_size(quotas)) {
		page_line(page, STYLE_PLAIN, "You have no quota there.");
		return;
	}

	struct table table =
		table_of("lrrrrrr", "QUOTA", "USED", "SOFT", "HARD", "FILES", "SOFT", "HARD");

	json_array_foreach(quotas, i, quota) {
		table_add(&table, STYLE_PLAIN, "%s %s", json_get_text(quota, "type"),
		          json_get_text(quota, "name"));
		add_allowance(&table, json_object_get(quota, "bytes"), table_add_size);
		add_allowance(&table, json_object_get(quota, "files"), table_add_count);
	}
	table_print(&table, page);
	json_array_foreach(quotas, i, quota) {
		warn_if_over(page, quota, "bytes");
		warn_if_over(page, quota, "files");
	}
}

static int run(const struct invocation *invocation)
{
	const char *directory = invocation->operands[0];
	struct page page = page_of_stdout();
	json_t *all = json_array(), *answer;
	int status = EXIT_SUCCESS;
	struct failure failure;
	struct mounts mounts;
	size_t index;

	if (mounts_select(&mounts, directory, true, &failure))
		status = command_failed(&failure);
	for (size_t i = 0; i < mounts.count; i++)
		if ((directory || mounted_is_usable(&mounts.all[i])) &&
		    ask(directory ? directory : readable_part(&mounts.all[i]), all, &failure))
			status = command_failed(&failure);
	if (!(invocation->flags & FLAG_JSON)) {
		json_array_foreach(all, index, answer)
			print_answer(&page, answer);
		if (!status && !json_array_size(all))
			page_line(&page, STYLE_PLAIN,
			          "Nothing that you may use is mounted with plaitfs.");
	} else if (!directory || !status) {
		print_json(json_incref(directory ? json_array_get(all, 0) : all));
	}
	json_decref(all);
	mounts_fini(&mounts);
	return status;
}

const struct command quota_command = {
	.name = "quota",
	.operands = "[DIR]",
	.summary = "Show your use of a mount and your limits, or of every mount",
	.details =
		"They are the quotas of the server's file system. With --json it prints an object\n"
		"for DIR, and otherwise an array of them.\n",
	.example = "plaitfs quota /mnt/data",
	.flags = FLAG_JSON,
	.most_operands = 1,
	.run = run,
};
