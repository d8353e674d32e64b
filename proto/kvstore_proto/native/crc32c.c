#include "crc32c.h"

#include <pthread.h>
#include <string.h>

#include "path.h"

#define BOUNCE_BYTES 4096
/* A shorter copy is mostly its unaligned ends, which go through the cache anyway. */
#define MIN_STREAMED_BYTES 256

static const struct path *const candidates[] = {
#if defined(__x86_64__)
    &avx512_path,
    &sse42_path,
#elif defined(__aarch64__)
    &armv8_crc_path,
#endif
    &portable_path,
};
#define CANDIDATE_COUNT (sizeof candidates / sizeof *candidates)

static const struct path *usable[CANDIDATE_COUNT];
static size_t usable_count;
static const struct path *_Atomic chosen;

static void find_usable_paths(void)
{
    for (size_t i = 0; i < CANDIDATE_COUNT; i++)
        if (candidates[i]->prepare())
            usable[usable_count++] = candidates[i];
    chosen = usable[0];
}

void crc32c_prepare(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_usable_paths);
}

const char *crc32c_path_name(size_t rank)
{
    return rank < usable_count ? usable[rank]->name : NULL;
}

bool crc32c_use_path(const char *name)
{
    for (size_t rank = 0; rank < usable_count; rank++) {
        if (strcmp(usable[rank]->name, name) == 0) {
            chosen = usable[rank];
            return true;
        }
    }
    return false;
}

uint32_t crc32c(uint32_t crc, const void *data, size_t size)
{
    return size ? ~chosen->checksum(~crc, data, size) : crc;
}

/* Either end may be memory that another process writes, so only a private copy is safe to read twice. */
static uint32_t copy_by_bounce(const struct path *path, uint32_t state, uint8_t *to, const uint8_t *from, size_t size)
{
    uint8_t bounce[BOUNCE_BYTES];
    for (size_t at = 0; at < size; at += BOUNCE_BYTES) {
        size_t step = size - at < BOUNCE_BYTES ? size - at : BOUNCE_BYTES;
        memcpy(bounce, from + at, step);
        __asm__ volatile("" : : "r"(bounce) : "memory"); /* Or the compiler may copy from the source instead. */
        state = path->checksum(state, bounce, step);
        memcpy(to + at, bounce, step);
    }
    return state;
}

uint32_t crc32c_copy(uint32_t crc, void *to_start, const void *from_start, size_t size)
{
    const struct path *path = chosen;
    uint8_t *to = to_start;
    const uint8_t *from = from_start;
    if (!path->copy_lines || size < MIN_STREAMED_BYTES)
        return ~copy_by_bounce(path, ~crc, to, from, size);

    size_t lines_start = -(uintptr_t)to % CACHE_LINE_BYTES;
    size_t lines_end = size - (size - lines_start) % CACHE_LINE_BYTES;
    uint32_t state = copy_by_bounce(path, ~crc, to, from, lines_start);
    state = path->copy_lines(state, to + lines_start, from + lines_start, lines_end - lines_start);
    return ~copy_by_bounce(path, state, to + lines_end, from + lines_end, size - lines_end);
}

void crc32c_copy_fence(void)
{
    const struct path *path = chosen;
    if (path->fence)
        path->fence();
}
