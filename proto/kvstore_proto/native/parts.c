#include "parts.h"

#include <stdlib.h>

#include "crc32c.h"

#define MIN_BYTES_PER_THREAD (4 * 1024 * 1024)

bool parts_allocate(struct parts *parts, size_t count, size_t piece_count)
{
    parts->count = count;
    parts->pieces = calloc(piece_count + 1, sizeof *parts->pieces); /* calloc(0) may return NULL on success. */
    parts->first = calloc(count + 1, sizeof *parts->first);
    return parts->pieces && parts->first;
}

void parts_free(struct parts *parts)
{
    free(parts->pieces);
    free(parts->first);
}

size_t part_size(const struct parts *parts, size_t part)
{
    size_t size = 0;
    for (size_t piece = parts->first[part]; piece < parts->first[part + 1]; piece++)
        size += parts->pieces[piece].iov_len;
    return size;
}

uint32_t identity_checksum(const struct identities *identities, size_t part)
{
    return crc32c(identities->seed, identities->digests.data + part * DIGEST_BYTES, DIGEST_BYTES);
}

uint32_t part_checksum(uint32_t crc, const struct parts *parts, size_t part)
{
    for (size_t piece = parts->first[part]; piece < parts->first[part + 1]; piece++)
        crc = crc32c(crc, parts->pieces[piece].iov_base, parts->pieces[piece].iov_len);
    return crc;
}

uint32_t part_copy(uint32_t crc, const struct parts *to, const struct parts *from, size_t part)
{
    const struct iovec *target = &to->pieces[to->first[part]];
    size_t written = 0;
    for (size_t piece = from->first[part]; piece < from->first[part + 1]; piece++) {
        const struct iovec *source = &from->pieces[piece];
        for (size_t taken = 0; taken < source->iov_len;) {
            for (; written == target->iov_len; written = 0)
                target++;
            size_t step = smaller(source->iov_len - taken, target->iov_len - written);
            crc = crc32c_copy(crc, (uint8_t *)target->iov_base + written, (uint8_t *)source->iov_base + taken, step);
            taken += step;
            written += step;
        }
    }
    crc32c_copy_fence();
    return crc;
}

size_t useful_copy_threads(const struct parts *parts)
{
    size_t size = 0;
    for (size_t part = 0; part < parts->count; part++)
        size += part_size(parts, part);
    size_t threads = smaller(size / MIN_BYTES_PER_THREAD, parts->count);
    return threads ? threads : 1;
}
