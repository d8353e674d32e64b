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

static bool resolve(struct iovec *spans, const uint8_t *extents, size_t count, struct bytes segments, size_t size)
{
    for (size_t i = 0; i < count; i++) {
        struct extent extent = extent_at(extents, i);
        if (!extent_is_inside(extent, segments) || extent.length > size)
            return false;
        spans[i] = extent_span(extent, segments);
        size -= extent.length;
    }
    return size == 0;
}

int table_parse(struct table *table, struct bytes payload, const struct parts *expected, const struct bytes *segments)
{
    table->statuses = malloc(expected->count + 1);
    table->checksums = calloc(expected->count + 1, sizeof *table->checksums);
    if (!table->statuses || !table->checksums ||
        !parts_allocate(&table->extents, expected->count, segments ? payload.size / EXTENT_BYTES : 0))
        return ENOMEM;

    size_t span_count = 0;
    for (size_t part = 0; part < expected->count; part++) {
        const uint8_t *entry = take(&payload, ENTRY_BYTES);
        if (!entry)
            return EPROTO;
        size_t extent_count = u32_at(entry, 2);
        const uint8_t *extents = take(&payload, extent_count * EXTENT_BYTES);
        if (!extents || (extent_count && !segments))
            return EPROTO;
        table->statuses[part] = smaller(u32_at(entry, 0), UINT8_MAX);
        table->checksums[part] = u32_at(entry, 1);
        if (segments && table->statuses[part] == STATUS_OK) {
            struct iovec *spans = &table->extents.spans[span_count];
            if (!resolve(spans, extents, extent_count, *segments, part_size(expected, part)))
                return EPROTO;
            span_count += extent_count;
        }
        table->extents.first[part + 1] = span_count;
    }
    return payload.size ? EPROTO : 0;
}

void table_free(struct table *table)
{
    free(table->statuses);
    free(table->checksums);
    parts_free(&table->extents);
}
