#include "server/fs/handle.h"

#define SEAL_SIZE 12
#define TYPE_SHIFT 12
#define HAS_KERNEL_HANDLE 0x10
#define NOT_A_HANDLE 0xe0 /* The same key seals tickets, whose first byte has these bits. */

_Static_assert(1 + 8 + 1 + MAX_HANDLE_SZ + SEAL_SIZE <= HANDLE_MAX, "every handle must fit");

struct span handle_seal(const struct handle *handle, const struct key *key,
                        uint8_t bytes[HANDLE_MAX])
{
	struct writer writer = writer_of(bytes, HANDLE_MAX);
	uint8_t mac[MAC_SIZE];

	write_u8(&writer,
	         handle->type >> TYPE_SHIFT | (handle->kernel_length ? HAS_KERNEL_HANDLE : 0));
	write_u64(&writer, handle->id.ino);
	if (handle->kernel_length) {
		write_u8(&writer, handle->kernel_type);
		write_bytes(&writer, handle->kernel_bytes, handle->kernel_length);
	} else {
		write_u64(&writer, handle->id.stamp);
	}
	key_mac(key, bytes, writer.length, mac);
	write_bytes(&writer, mac, SEAL_SIZE);
	return span_of(bytes, writer.length);
}

int handle_unseal(struct handle *handle, const struct key *key, struct span sealed)
{
	uint8_t mac[MAC_SIZE];

	if (sealed.length <= SEAL_SIZE)
		return -ESTALE;

	struct reader reader = reader_of(sealed.at, sealed.length - SEAL_SIZE);

	key_mac(key, sealed.at, reader.left, mac);
	if (!secret_equal(mac, sealed.at + reader.left, SEAL_SIZE))
		return -ESTALE;

	uint8_t kind = read_u8(&reader);

	if (kind & NOT_A_HANDLE)
		return -ESTALE;
	handle->type = (mode_t)kind << TYPE_SHIFT & S_IFMT;
	handle->id.ino = read_u64(&reader);
	if (kind & HAS_KERNEL_HANDLE) {
		handle->kernel_type = read_u8(&reader);
		handle->kernel_length = MIN(reader.left, MAX_HANDLE_SZ);
		read_bytes(&reader, handle->kernel_bytes, handle->kernel_length);
		handle->id.stamp =
			stamp_of(handle->kernel_type, handle->kernel_bytes, handle->kernel_length);
	} else {
		handle->kernel_type = handle->kernel_length = 0;
		handle->id.stamp = read_u64(&reader);
	}
	return reader.failed || reader.left ? -ESTALE : 0;
}
