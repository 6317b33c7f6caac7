#include "net/rdma/report.h"

#include "net/rdma/rdma.h"

void rdma_report_counts(json_t *reply)
{
	json_t *object = json_object();
	struct rdma_counts counts;

	transport_rdma_counts(&counts);
	json_set_count(object, "sends", counts.sends);
	json_set_count(object, "reads", counts.reads);
	json_set_count(object, "writes", counts.writes);
	json_set_count(object, "inline_sends", counts.inline_sends);
	json_set_count(object, "receives", counts.receives);
	json_set_count(object, "doorbells", counts.doorbells);
	json_set_count(object, "completions", counts.completions);
	json_set_count(object, "wakeups", counts.wakeups);
	json_object_set_new(reply, "rdma", object);
}
