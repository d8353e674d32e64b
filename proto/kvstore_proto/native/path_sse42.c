/* x86-64 with the CRC32 instruction. */
#include "path.h"

#ifdef __x86_64__
#include <immintrin.h>

#define TARGET __attribute__((target("sse4.2")))
#define crc_byte _mm_crc32_u8
#define crc_word _mm_crc32_u64

TARGET ALWAYS_INLINE uint32_t copy_16_bytes(uint32_t state, uint8_t *to, const uint8_t *from)
{
    __m128i bytes = _mm_loadu_si128((const __m128i *)from);
    __asm__("" : "+x"(bytes)); /* Or the compiler may read the source again for the checksum. */
    _mm_stream_si128((__m128i *)to, bytes);
    return crc_word(crc_word(state, _mm_cvtsi128_si64(bytes)), _mm_extract_epi64(bytes, 1));
}

#include "interleave.h"

static bool prepare(void)
{
    prepare_stripes();
    return __builtin_cpu_supports("sse4.2");
}

static void fence(void)
{
    _mm_sfence();
}

const struct path sse42_path = {"sse4.2", prepare, checksum, copy_lines, fence};
#endif
