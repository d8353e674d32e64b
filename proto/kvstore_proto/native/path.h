/* A code path is one CPU's way to checksum and to copy. Every path gives the same bytes and checksums.
 *
 * `state` is the raw CRC32C register: the inversions at either end are left to crc32c.c. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && sizeof(void *) == 8,
               "kvstore needs a 64-bit little-endian machine");

#define CACHE_LINE_BYTES 64
#define ALWAYS_INLINE static inline __attribute__((always_inline))

struct path {
    const char *name;
    /* Prepares the path's constants, or returns false if this CPU cannot run it. */
    bool (*prepare)(void);
    uint32_t (*checksum)(uint32_t state, const uint8_t *data, size_t size);
    /* Copies whole cache lines to an aligned `to`, past the cache, and reads each source byte only once.
     * NULL if the path has no such stores. */
    uint32_t (*copy_lines)(uint32_t state, uint8_t *to, const uint8_t *from, size_t size);
    /* Orders the stores of `copy_lines` before all later ones. */
    void (*fence)(void);
};

extern const struct path portable_path, sse42_path, avx512_path, armv8_crc_path;
