/* Borrowed bytes, and the little-endian numbers packed in them at any alignment. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct bytes {
    const uint8_t *data;
    size_t size;
};

static inline uint16_t u16_at(const uint8_t *array, size_t index)
{
    uint16_t value;
    memcpy(&value, array + index * sizeof value, sizeof value);
    return value;
}

static inline uint32_t u32_at(const uint8_t *array, size_t index)
{
    uint32_t value;
    memcpy(&value, array + index * sizeof value, sizeof value);
    return value;
}

static inline uint64_t u64_at(const uint8_t *array, size_t index)
{
    uint64_t value;
    memcpy(&value, array + index * sizeof value, sizeof value);
    return value;
}

static inline size_t smaller(size_t left, size_t right)
{
    return left < right ? left : right;
}
