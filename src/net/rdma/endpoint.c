/* Connection manager ids, their events and their private data. An event is copied and acknowledged
 * before anyone hears of it, because destroying an id waits for every acknowledgement. */
#include <fcntl.h>

#include "net/rdma/internal.h"
#include "util/cursor.h"

void rdma_greeting_encode(uint8_t bytes[RDMA_GREETING_SIZE], unsigned window,
                          const struct link_intro *intro)
{
	struct writer writer = writer_of(bytes, RDMA_GREETING_SIZE);

	write_bytes(&writer, RDMA_MAGIC, RDMA_MAGIC_SIZE);
	write_u16(&writer, (uint16_t)window);
	write_bytes(&writer, intro->bytes, LINK_INTRO_SIZE);
}

/* InfiniBand pads private data, so more bytes may follow. */
static struct rdma_greeting greeting_decode(const struct rdma_conn_param *connection)
{
	struct reader reader = reader_of(connection->private_data, connection->private_data_len);
	const void *magic = read_span(&reader, RDMA_MAGIC_SIZE);
	struct rdma_greeting greeting = {.window = read_u16(&reader)};

	read_bytes(&reader, greeting.intro.bytes, LINK_INTRO_SIZE);
	greeting.valid = !reader.failed && !memcmp(magic, RDMA_MAGIC, RDMA_MAGIC_SIZE);
	return greeting;
}

void rdma_reject_with(struct rdma_cm_id *id, enum rdma_rejection reason)
{
	uint8_t bytes[RDMA_GREETING_SIZE];

	rdma_greeting_encode(bytes, 0, &(struct link_intro){{reason}});
	rdma_reject(id, bytes, sizeof(bytes));
}

union address rdma_address_of(const struct sockaddr *address)
{
	union address copy = {.any.sa_family = address->sa_family};

	memcpy(&copy, address, address_length(&copy));
	address_unmap(&copy);
	return copy;
}

static struct rdma_event_channel *channel_new(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();

	if (channel)
		fcntl(channel->fd, F_SETFL, O_NONBLOCK);
	return channel;
}

static int explain_no_channel(int error, struct failure *failure)
{
	if (error == -EMFILE || error == -ENFILE || error == -ENOMEM)
		return fail(failure, error, "cannot open the RDMA connection manager: %s",
		            error_text(error));
	if (!rdma_device_count())
		return fail(failure, -ENODEV, "no RDMA device on this machine");
	return fail(failure, -ENODEV,
	            "cannot open /dev/infiniband/rdma_cm: %s; is the rdma_ucm module loaded?",
	            error_text(error));
}

int rdma_id_new(struct rdma_cm_id **id, uint8_t tos, struct failure *failure)
{
	struct rdma_event_channel *channel = channel_new();

	if (!channel)
		return explain_no_channel(-errno, failure);
	if (rdma_create_id(channel, id, NULL, RDMA_PS_TCP)) {
		int error = -errno;

		rdma_destroy_event_channel(channel);
		return fail(failure, error, "cannot create an RDMA connection: %s",
		            error_text(error));
	}
	/* Left unset, it is the device's default, which its administrator may have chosen. */
	if (tos && rdma_set_option(*id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, sizeof(tos)))
		return fail(failure, -errno, "cannot set tos=%u: %s", tos, error_text(errno));
	return 0;
}

int rdma_id_adopt(struct rdma_cm_id *id)
{
	struct rdma_event_channel *channel = channel_new();

	if (!channel)
		return -errno;
	if (rdma_migrate_id(id, channel) == 0)
		return 0;

	int error = -errno;

	rdma_destroy_event_channel(channel);
	return error;
}

bool rdma_id_take_event(struct rdma_cm_id *id, struct rdma_event_copy *copy)
{
	struct rdma_cm_event *event;

	if (rdma_get_cm_event(id->channel, &event))
		return false;
	*copy = (struct rdma_event_copy){
		.type = event->event,
		.status = event->status,
		.id = event->id,
		.read_depth = event->param.conn.initiator_depth,
		.greeting = greeting_decode(&event->param.conn),
	};
	rdma_ack_cm_event(event);
	return true;
}

void rdma_id_free(struct rdma_cm_id *id)
{
	if (!id)
		return;

	struct rdma_event_channel *channel = id->channel;

	rdma_destroy_id(id);
	rdma_destroy_event_channel(channel);
}
