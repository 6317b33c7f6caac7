/* What plaitfs doctor finds, printed as it goes or gathered for JSON. */
#pragma once

#include "cli/view/page.h"

enum verdict {
	VERDICT_OK,
	VERDICT_WARNING, /* plaitfs works, but not as well as it could */
	VERDICT_FAILED
};

struct findings {
	struct page page;
	json_t *json; /* an array, or NULL to print */
	bool failed;
};

/* Every verdict but VERDICT_OK has a cure. */
void findings_add(struct findings *findings, const char *check, enum verdict verdict,
                  const char *cure, const char *format, ...) PRINTF_LIKE(5, 6);

/* FUSE, RDMA ports, locked memory and io_uring. */
void check_machine(struct findings *findings);
void check_rdma(struct findings *findings);
