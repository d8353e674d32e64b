/* Arithmetic modulo the CRC32C polynomial, from which the paths derive their constants. Bit 31 stands for x^0. */
#pragma once

#include <stddef.h>
#include <stdint.h>

static inline uint32_t times_power_of_x(uint32_t value, size_t power)
{
    while (power--)
        value = (value >> 1) ^ (value & 1 ? 0x82F63B78u : 0);
    return value;
}

static inline uint32_t power_of_x(size_t power)
{
    return times_power_of_x(1u << 31, power);
}

static inline uint32_t multiply(uint32_t left, uint32_t right)
{
    uint32_t product = 0;
    for (; left; left <<= 1, right = times_power_of_x(right, 1))
        if (left >> 31)
            product ^= right;
    return product;
}
