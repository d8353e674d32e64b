/* aarch64 with the CRC extension. */
#include "path.h"

#ifdef __aarch64__
#include <string.h>
#include <sys/auxv.h>

#ifdef __clang__
#define TARGET __attribute__((target("crc")))
#define crc_byte __builtin_arm_crc32cb
#define crc_word __builtin_arm_crc32cd
#else
#define TARGET __attribute__((target("+crc")))
#define crc_byte __builtin_aarch64_crc32cb
#define crc_word __builtin_aarch64_crc32cx
#endif

/* General registers rather than NEON's, since the CRC instruction reads only those. */
TARGET ALWAYS_INLINE uint32_t copy_16_bytes(uint32_t state, uint8_t *to, const uint8_t *from)
{
    uint64_t low, high;
    memcpy(&low, from, 8);
    memcpy(&high, from + 8, 8);
    __asm__("" : "+r"(low), "+r"(high)); /* Or the compiler may read the source again for the checksum. */
    __asm__("stnp %x1, %x2, %0" : "=Q"(*(uint8_t(*)[16])to) : "r"(low), "r"(high));
    return crc_word(crc_word(state, low), high);
}

#include "interleave.h"

static bool prepare(void)
{
    prepare_stripes();
    return getauxval(AT_HWCAP) & HWCAP_CRC32;
}

static void fence(void)
{
    __asm__ volatile("dmb ishst" ::: "memory");
}

const struct path armv8_crc_path = {"armv8-crc", prepare, checksum, copy_lines, fence};
#endif
