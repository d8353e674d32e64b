/* Plain C for any CPU: slicing-by-8, which makes eight array look-ups for every eight bytes. */
#include <string.h>

#include "path.h"
#include "polynomial.h"

static uint32_t byte_crcs[8][256];

static bool prepare(void)
{
    for (size_t place = 0; place < 8; place++)
        for (uint32_t byte = 0; byte < 256; byte++)
            byte_crcs[place][byte] = times_power_of_x(byte, 8 * (8 - place));
    return true;
}

static uint32_t checksum(uint32_t state, const uint8_t *data, size_t size)
{
    for (; size >= 8; data += 8, size -= 8) {
        uint64_t word;
        memcpy(&word, data, 8);
        word ^= state;
        state = 0;
#pragma GCC unroll 8
        for (size_t place = 0; place < 8; place++)
            state ^= byte_crcs[place][(word >> 8 * place) & 0xFF];
    }
    while (size--)
        state = (state >> 8) ^ byte_crcs[7][(state ^ *data++) & 0xFF];
    return state;
}

const struct path portable_path = {.name = "portable", .prepare = prepare, .checksum = checksum};
