#include "wire.h"

#include <errno.h>
#include <stdlib.h>

#include "extents.h"

#define PREFIX_BYTES 8 /* <2sBBI: magic, version, kind, payload size */
#define ENTRY_BYTES 12 /* <III: status, checksum, extent count */

int exchange_frame(const struct connection *connection, struct bytes request, struct frame *reply)
{
    uint8_t prefix[PREFIX_BYTES];
    int error;
    if ((error = send_bytes(connection, request.data, request.size)) ||
        (error = receive_bytes(connection, prefix, sizeof prefix)))
        return error;
    uint32_t size = u32_at(prefix, 1);
    if (memcmp(prefix, "KV", 2) != 0 || size > MAX_PAYLOAD_BYTES)
        return EPROTO;
    *reply = (struct frame){.version = prefix[2], .kind = prefix[3], .size = size, .payload = malloc(size + 1)};
    return reply->payload ? receive_bytes(connection, reply->payload, size) : ENOMEM;
}

/* The next `size` bytes, or NULL if fewer are left. */
static const uint8_t *take(struct bytes *rest, size_t size)
{
    if (size > rest->size)
        return NULL;
    const uint8_t *taken = rest->data;
    *rest = (struct bytes){taken + size, rest->size - size};
    return taken;
}

static bool resolve(struct iovec *pieces, const uint8_t *extents, size_t count, struct bytes segments, size_t size)
{
    for (size_t i = 0; i < count; i++) {
        struct extent extent = extent_at(extents, i);
        if (!extent_is_inside(extent, segments) || extent.length > size)
            return false;
        pieces[i] = extent_piece(extent, segments);
        size -= extent.length;
    }
    return size == 0;
}

int entries_parse(struct entries *entries, struct bytes payload, const struct parts *expected,
                  const struct bytes *segments)
{
    entries->statuses = malloc(expected->count + 1);
    entries->checksums = calloc(expected->count + 1, sizeof *entries->checksums);
    if (!entries->statuses || !entries->checksums ||
        !parts_allocate(&entries->extents, expected->count, segments ? payload.size / EXTENT_BYTES : 0))
        return ENOMEM;

    size_t piece_count = 0;
    for (size_t part = 0; part < expected->count; part++) {
        const uint8_t *entry = take(&payload, ENTRY_BYTES);
        if (!entry)
            return EPROTO;
        size_t extent_count = u32_at(entry, 2);
        const uint8_t *extents = take(&payload, extent_count * EXTENT_BYTES);
        if (!extents || (extent_count && !segments))
            return EPROTO;
        entries->statuses[part] = smaller(u32_at(entry, 0), UINT8_MAX);
        entries->checksums[part] = u32_at(entry, 1);
        if (segments && entries->statuses[part] == STATUS_OK) {
            struct iovec *pieces = &entries->extents.pieces[piece_count];
            if (!resolve(pieces, extents, extent_count, *segments, part_size(expected, part)))
                return EPROTO;
            piece_count += extent_count;
        }
        entries->extents.first[part + 1] = piece_count;
    }
    return payload.size ? EPROTO : 0;
}

void entries_free(struct entries *entries)
{
    free(entries->statuses);
    free(entries->checksums);
    parts_free(&entries->extents);
}
