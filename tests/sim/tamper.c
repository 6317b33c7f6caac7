/* A faulty switch, which changes, repeats, reorders and loses what it carries. */
#include <stdlib.h>

#include "sim/wire.h"

static struct packet *packet_copy(const struct packet *packet)
{
	return xmemdup(packet, sizeof(*packet) + packet->length);
}

static void flip_bit(struct fabric *fabric, struct packet *packet)
{
	uint64_t bit = fabric_random(fabric, (uint64_t)packet->length * 8);

	packet->bytes[bit / 8] ^= (uint8_t)BIT(bit % 8);
}

static void hit_transfer(struct fabric *fabric, struct packet *packet)
{
	const struct packet *last = fabric->last_transfer;

	if (fabric->tampering == TAMPER_REPEAT && last && MIN(last->length, packet->length) > 16)
		memcpy(packet->bytes, last->bytes, MIN(last->length, packet->length));
	else if (fabric->tampering == TAMPER_CUT && packet->length > 32)
		memset(packet->bytes + packet->length / 2, 0, packet->length / 2);
	else
		flip_bit(fabric, packet);
}

/* Returns false if it has taken the packet. */
static bool hit_message(struct end *from, struct packet *packet)
{
	struct fabric *fabric = from->wire->fabric;

	if (fabric->tampering == TAMPER_FLIP) {
		flip_bit(fabric, packet);
	} else if (fabric->tampering == TAMPER_CUT) {
		packet->length = 1 + (uint32_t)fabric_random(fabric, packet->length - 1);
	} else if (fabric->tampering == TAMPER_REPEAT) {
		end_transmit(from, packet_copy(packet));
	} else if (fabric->tampering == TAMPER_DELAY && !from->delayed) {
		from->delayed = packet;
		return false;
	} else {
		free(packet);
		return false;
	}
	return true;
}

void end_transmit_data(struct end *from, struct packet *packet)
{
	struct fabric *fabric = from->wire->fabric;
	bool is_message = packet->kind == PACKET_MESSAGE;

	if (fabric->tamper_countdown && !--fabric->tamper_countdown) {
		from->wire->tampered = true;
		fabric->hit_ciphertext = from->state == END_OPEN && end_channel(from)->cipher;
		if (!is_message)
			hit_transfer(fabric, packet);
		else if (!hit_message(from, packet))
			return;
	}
	if (!is_message && fabric->tamper_countdown) {
		free(fabric->last_transfer);
		fabric->last_transfer = packet_copy(packet);
	}
	end_transmit(from, packet);
	if (is_message && from->delayed) {
		end_transmit(from, from->delayed);
		from->delayed = NULL;
	}
}
