/* The loops of a path that has a CRC32C instruction.
 *
 * The instruction takes three cycles but can start on every one, so four stripes of a block are summed at once and
 * then joined. The including file defines TARGET, crc_byte, crc_word and copy_16_bytes. */
#pragma once

#include <string.h>

#include "path.h"
#include "polynomial.h"

#define STRIPES 4
#define STRIPE_BYTES 1024
#define BLOCK_BYTES (STRIPES * STRIPE_BYTES)

static uint32_t stripe_shifts[4][256];

static void prepare_stripes(void)
{
    uint32_t factor = power_of_x(8 * STRIPE_BYTES);
    for (size_t place = 0; place < 4; place++)
        for (uint32_t byte = 0; byte < 256; byte++)
            stripe_shifts[place][byte] = multiply(byte << 8 * place, factor);
}

/* What `state` becomes over one stripe of zeros. */
ALWAYS_INLINE uint32_t skip_stripe(uint32_t state)
{
    return stripe_shifts[0][state & 0xFF] ^ stripe_shifts[1][(state >> 8) & 0xFF] ^
           stripe_shifts[2][(state >> 16) & 0xFF] ^ stripe_shifts[3][state >> 24];
}

TARGET ALWAYS_INLINE uint32_t sum_word(uint32_t state, const uint8_t *data)
{
    uint64_t word;
    memcpy(&word, data, 8);
    return crc_word(state, word);
}

TARGET ALWAYS_INLINE uint32_t sum_line(uint32_t state, uint8_t *to, const uint8_t *from, size_t at, bool copying)
{
#pragma GCC unroll 4
    for (size_t step = 0; step < CACHE_LINE_BYTES / 16; step++, at += 16)
        state = copying ? copy_16_bytes(state, to + at, from + at)
                        : sum_word(sum_word(state, from + at), from + at + 8);
    return state;
}

TARGET ALWAYS_INLINE uint32_t sum_lines(uint32_t state, uint8_t *to, const uint8_t *from, size_t size, bool copying)
{
    size_t at = 0;
    for (; size - at >= BLOCK_BYTES; at += BLOCK_BYTES) {
        uint32_t states[STRIPES] = {state};
        for (size_t line = 0; line < STRIPE_BYTES; line += CACHE_LINE_BYTES) {
#pragma GCC unroll 4
            for (size_t stripe = 0; stripe < STRIPES; stripe++) {
                /* The next block, in order: the hardware's prefetcher cannot follow the stripes. */
                __builtin_prefetch(from + at + BLOCK_BYTES + line * STRIPES + stripe * CACHE_LINE_BYTES);
                states[stripe] = sum_line(states[stripe], to, from, at + stripe * STRIPE_BYTES + line, copying);
            }
        }
        state = states[0];
        for (size_t stripe = 1; stripe < STRIPES; stripe++)
            state = skip_stripe(state) ^ states[stripe];
    }
    for (; at < size; at += CACHE_LINE_BYTES)
        state = sum_line(state, to, from, at, copying);
    return state;
}

TARGET static uint32_t checksum(uint32_t state, const uint8_t *data, size_t size)
{
    size_t at = size - size % CACHE_LINE_BYTES;
    state = sum_lines(state, NULL, data, at, false);
    for (; size - at >= 8; at += 8)
        state = sum_word(state, data + at);
    for (; at < size; at++)
        state = crc_byte(state, data[at]);
    return state;
}

TARGET static uint32_t copy_lines(uint32_t state, uint8_t *to, const uint8_t *from, size_t size)
{
    return sum_lines(state, to, from, size, true);
}
