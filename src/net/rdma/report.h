/* The RDMA transport's counts, for a control socket's reply. */
#pragma once

#include "util/text/json.h"

/* Adds an "rdma" object, with a member for each field of struct rdma_counts. */
void rdma_report_counts(json_t *reply);
