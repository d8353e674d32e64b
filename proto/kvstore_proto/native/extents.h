/* An extent is a range of bytes in a segment. Only this file checks extents and turns them into addresses. */
#pragma once

#include <stdbool.h>
#include <sys/uio.h>

#include "packed.h"

#define EXTENT_BYTES 16  /* <QQ: segment << 48 | offset, length */
#define SEGMENT_BYTES 16 /* <QQ: mapped address, size */
#define OFFSET_BITS 48

struct extent {
    size_t segment, offset, length;
};

static inline struct extent extent_at(const uint8_t *extents, size_t index)
{
    uint64_t place = u64_at(extents, 2 * index);
    return (struct extent){place >> OFFSET_BITS, place & ((1ull << OFFSET_BITS) - 1), u64_at(extents, 2 * index + 1)};
}

static inline bool extent_is_inside(struct extent extent, struct bytes segments)
{
    if (extent.segment >= segments.size / SEGMENT_BYTES)
        return false;
    uint64_t segment_size = u64_at(segments.data, 2 * extent.segment + 1);
    return extent.offset <= segment_size && extent.length <= segment_size - extent.offset;
}

/* The extent must have passed extent_is_inside. */
static inline struct iovec extent_piece(struct extent extent, struct bytes segments)
{
    return (struct iovec){(void *)(u64_at(segments.data, 2 * extent.segment) + extent.offset), extent.length};
}
