/* x86-64 with 512-bit carry-less multiplication.
 *
 * Multiplying a cache line by a power of x "folds" it onto a later one and leaves the CRC of the whole unchanged. The
 * data is folded down to its last line, and only that line goes through the CRC32 instruction. */
#include "path.h"

#ifdef __x86_64__
#include <immintrin.h>

#include "polynomial.h"

#define TARGET __attribute__((target("avx512f,vpclmulqdq,sse4.2")))
#define SUMS 4
#define ROUND_BYTES (SUMS * CACHE_LINE_BYTES)
#define PREFETCH_BYTES 8192

static __m128i line_factors, round_factors;

/* For the two halves of 16 bytes. The product of bit-reversed operands comes out one place high, hence the -1. */
static __m128i factors_for(size_t distance_bytes)
{
    return _mm_set_epi64x(power_of_x(8 * distance_bytes - 32 - 1), power_of_x(8 * distance_bytes + 32 - 1));
}

static bool prepare(void)
{
    line_factors = factors_for(CACHE_LINE_BYTES);
    round_factors = factors_for(ROUND_BYTES);
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("vpclmulqdq");
}

TARGET ALWAYS_INLINE __m512i fold(__m512i sum, __m512i factors, __m512i onto)
{
    enum { XOR_OF_THREE = 0x96 };
    return _mm512_ternarylogic_epi64(_mm512_clmulepi64_epi128(sum, factors, 0x00),
                                     _mm512_clmulepi64_epi128(sum, factors, 0x11), onto, XOR_OF_THREE);
}

TARGET ALWAYS_INLINE __m512i take_line(uint8_t *to, const uint8_t *from, size_t at, bool copying)
{
    __builtin_prefetch(from + at + PREFETCH_BYTES);
    __m512i line = _mm512_loadu_si512(from + at);
    if (copying) {
        __asm__("" : "+v"(line)); /* Or the compiler may read the source again for the checksum. */
        _mm512_stream_si512((__m512i *)(to + at), line);
    }
    return line;
}

/* `size` is one or more whole lines. */
TARGET ALWAYS_INLINE uint32_t sum_lines(uint32_t state, uint8_t *to, const uint8_t *from, size_t size, bool copying)
{
    const __m512i by_line = _mm512_broadcast_i32x4(line_factors), by_round = _mm512_broadcast_i32x4(round_factors);
    __m512i sum = _mm512_xor_si512(take_line(to, from, 0, copying), _mm512_maskz_set1_epi32(1, (int)state));
    size_t at = CACHE_LINE_BYTES;
    if (size - at >= ROUND_BYTES) {
        __m512i sums[SUMS] = {[SUMS - 1] = sum};
        for (; size - at >= ROUND_BYTES; at += ROUND_BYTES) {
#pragma GCC unroll 4
            for (size_t i = 0; i < SUMS; i++)
                sums[i] = fold(sums[i], by_round, take_line(to, from, at + i * CACHE_LINE_BYTES, copying));
        }
        sum = fold(fold(fold(sums[0], by_line, sums[1]), by_line, sums[2]), by_line, sums[3]);
    }
    for (; at < size; at += CACHE_LINE_BYTES)
        sum = fold(sum, by_line, take_line(to, from, at, copying));

    uint64_t words[CACHE_LINE_BYTES / 8];
    _mm512_storeu_si512(words, sum);
    state = 0;
    for (size_t i = 0; i < CACHE_LINE_BYTES / 8; i++)
        state = _mm_crc32_u64(state, words[i]);
    return state;
}

TARGET static uint32_t checksum(uint32_t state, const uint8_t *data, size_t size)
{
    size_t lines_bytes = size - size % CACHE_LINE_BYTES;
    if (lines_bytes)
        state = sum_lines(state, NULL, data, lines_bytes, false);
    return sse42_path.checksum(state, data + lines_bytes, size - lines_bytes);
}

TARGET static uint32_t copy_lines(uint32_t state, uint8_t *to, const uint8_t *from, size_t size)
{
    return sum_lines(state, to, from, size, true);
}

static void fence(void)
{
    _mm_sfence();
}

const struct path avx512_path = {"avx512", prepare, checksum, copy_lines, fence};
#endif
