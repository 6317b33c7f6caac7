/* Any bytes in place of a flight of TLS, or as the plain text of an authentic message.
 *
 * The input is a byte that chooses the flight, a byte that says whether to change the real flight
 * or to replace it, and the bytes. The fourth "flight" is the message. */
#include "fuzz/fuzz.h"
#include "net/wire/channel.h"

#define FLIGHTS 3u

static void receive_message(struct cipher *sender, struct cipher *receiver, struct reader input)
{
	uint8_t message[NET_MESSAGE_MAX], plain[NET_MESSAGE_MAX];
	size_t length = MIN(input.left, sizeof(message) - CIPHER_TAG_SIZE);
	struct channel channel = {.cipher = receiver};
	struct frame frame;

	read_bytes(&input, message, length);
	REQUIRE(channel_receive(&channel, message, length, plain, &frame) == channel_damage);
	cipher_seal(&sender->out.messages, 0, message, message, length, message + length);

	const char *violation =
		channel_receive(&channel, message, length + CIPHER_TAG_SIZE, plain, &frame);

	REQUIRE(violation != channel_damage);
	REQUIRE(violation || (const uint8_t *)frame.body + frame.body_length <= plain + length);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct key key = {{1}};
	struct reader input = reader_of(data, size);
	unsigned chosen = read_u8(&input) % (FLIGHTS + 1);
	bool replaces = read_u8(&input) & 1;
	struct tls *ends[] = {tls_new(&key, false), tls_new(&key, true)};
	struct cipher *ciphers[2] = {0};
	uint8_t flights[2][TLS_FLIGHT_MAX];
	struct reader flight = {0};
	int error = 0;

	for (unsigned step = 0; step <= FLIGHTS && !error && !ciphers[step % 2]; step++) {
		struct writer answer = writer_of(flights[step % 2], TLS_FLIGHT_MAX);

		error = tls_step(ends[step % 2], flight, &answer, &ciphers[step % 2]);
		flight = reader_of(answer.start, answer.length);
		if (step == chosen && replaces)
			flight = input;
		for (size_t i = 0;
		     step == chosen && !replaces && i < MIN(input.left, answer.length); i++)
			answer.start[i] ^= ((const uint8_t *)input.at)[i];
	}
	REQUIRE(chosen == FLIGHTS ? ciphers[1] != NULL : !replaces || !ciphers[1]);
	if (ciphers[1])
		receive_message(ciphers[0], ciphers[1], input);
	for (unsigned i = 0; i < 2; i++) {
		tls_free(ends[i]);
		cipher_free(ciphers[i]);
	}
	return 0;
}
