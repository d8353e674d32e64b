/* A batch of parts, each a list of pieces of memory, and the checksum and the copy of one part. */
#pragma once

#include <stdbool.h>
#include <sys/uio.h>

#include "packed.h"

#define DIGEST_BYTES 16

struct parts {
    size_t count;
    struct iovec *pieces;
    /* Part i is pieces[first[i]] up to, but not including, pieces[first[i + 1]]. */
    size_t *first;
};

/* What each part's checksum covers ahead of its bytes. */
struct identities {
    uint32_t seed;
    struct bytes digests;
};

/* Whether or not this succeeds, parts_free must follow. That is also safe on a zeroed struct. */
bool parts_allocate(struct parts *parts, size_t count, size_t piece_count);
void parts_free(struct parts *parts);

size_t part_size(const struct parts *parts, size_t part);
uint32_t identity_checksum(const struct identities *identities, size_t part);

/* Both continue from `crc`. The two sides of a copy are of one size, however each is split. */
uint32_t part_checksum(uint32_t crc, const struct parts *parts, size_t part);
uint32_t part_copy(uint32_t crc, const struct parts *to, const struct parts *from, size_t part);

/* How many threads are worth starting to copy these parts. It is at least one. */
size_t useful_copy_threads(const struct parts *parts);
