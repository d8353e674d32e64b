/* Checks the C code without Python, for CPUs that are only emulated. Its arguments are the paths it must find. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "crc32c.h"
#include "node_request.h"

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))
#define GUARD 0xA5
#define SEED 0xC0FFEE11
#define PART_BYTES 4500001

static _Alignas(64) uint8_t source[2 * PART_BYTES], target[2 * PART_BYTES];

static uint32_t reference(uint32_t crc, const uint8_t *data, size_t size)
{
    crc = ~crc;
    for (size_t bit = 0; bit < 8 * size; bit++)
        crc = (crc >> 1) ^ ((crc ^ (data[bit / 8] >> bit % 8)) & 1 ? 0x82F63B78 : 0);
    return ~crc;
}

static void check_run(size_t size, size_t from_offset)
{
    const uint8_t *from = source + from_offset;
    uint32_t expected = reference(SEED, from, size);
    CHECK(crc32c(SEED, from, size) == expected);
    for (size_t start = 64; start < 128; start++) {
        size_t end = start + size;
        memset(target, GUARD, end + 64);
        CHECK(crc32c_copy(SEED, target + start, from, size) == expected);
        crc32c_copy_fence();
        CHECK(memcmp(target + start, from, size) == 0);
        for (size_t i = 0; i < 64; i++)
            CHECK(target[start - 1 - i] == GUARD && target[end + i] == GUARD);
    }
}

/* One request reads two parts from shared memory on two threads, and the second has a wrong checksum. */
static void check_round(void)
{
    static const uint8_t digests[2 * DIGEST_BYTES];
    uint32_t crc = reference(reference(SEED, digests, DIGEST_BYTES), source, PART_BYTES);
    const uint32_t reply[] = {'K' | 'V' << 8 | FRAME_VERSION << 16 | FRAME_ENTRIES << 24, 56,
                              STATUS_OK, crc, 1, 0, 0, PART_BYTES, 0,
                              STATUS_OK, crc, 1, PART_BYTES, 0, PART_BYTES, 0};
    int fds[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds) == 0);
    CHECK(write(fds[1], reply, sizeof reply) == sizeof reply);

    uint64_t segment[] = {(uintptr_t)source, sizeof source};
    struct iovec pieces[] = {{target, 333}, {target + 333, PART_BYTES - 333}, {target + PART_BYTES, PART_BYTES}};
    struct node_request request = {
        .connection = {fds[0], INFINITY},
        .identities = {SEED, {digests, sizeof digests}},
        .parts = {2, pieces, (size_t[]){0, 2, 3}},
        .segments = {(uint8_t *)segment, sizeof segment},
        .statuses = (uint8_t[2]){0},
    };
    memset(target, GUARD, sizeof target);
    run_round(&request, 1, RECEIVING, 2);
    CHECK(request.error == 0 && request.statuses[0] == STATUS_OK && request.statuses[1] == STATUS_CORRUPT);
    CHECK(memcmp(target, source, sizeof source) == 0);
    close(fds[0]);
    close(fds[1]);
}

int main(int argc, char **argv)
{
    for (size_t i = 0; i < sizeof source; i++)
        source[i] = rand() >> 8;
    crc32c_prepare();
    for (int rank = 0; rank < argc - 1; rank++) {
        const char *name = crc32c_path_name(rank);
        CHECK(name && strcmp(name, argv[rank + 1]) == 0 && crc32c_use_path(name));
        CHECK(crc32c(0, "123456789", 9) == 0xE3069283);
        for (size_t size = 0; size < 13000; size += size < 600 || size % 4096 < 70 || size % 4096 > 4000 ? 1 : 61)
            check_run(size, size * 7 % 64);
        check_round();
        printf("%s: ok\n", name);
    }
    CHECK(!crc32c_path_name(argc - 1));
}
