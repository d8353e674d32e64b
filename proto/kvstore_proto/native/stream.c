#include "stream.h"

#include "crc32c.h"
#include "wire.h"

/* The most that one system call moves, so that the system's copy and the checksum share one trip to memory. */
#define CHUNK_BYTES (256 * 1024)

struct chunk {
    struct iovec slices[MAX_PIECES_PER_SYSCALL];
    size_t count, size;
};

static bool moves(const struct stream *stream, size_t part)
{
    return !stream->statuses || stream->statuses[part] == STATUS_OK;
}

size_t begin_stream(struct stream *stream)
{
    size_t size = 0;
    for (size_t part = 0; part < stream->parts->count; part++)
        if (moves(stream, part)) {
            stream->checksums[part] = identity_checksum(stream->identities, part);
            size += part_size(stream->parts, part);
        }
    return size;
}

struct iovec next_slice(const struct stream *stream, struct position *at, size_t limit)
{
    const struct parts *parts = stream->parts;
    while (at->part < parts->count) {
        if (!moves(stream, at->part) || at->piece == parts->first[at->part + 1]) {
            *at = (struct position){at->part + 1, parts->first[at->part + 1], 0};
        } else if (at->offset == parts->pieces[at->piece].iov_len) {
            *at = (struct position){at->part, at->piece + 1, 0};
        } else {
            const struct iovec *piece = &parts->pieces[at->piece];
            struct iovec slice = {(uint8_t *)piece->iov_base + at->offset, smaller(piece->iov_len - at->offset, limit)};
            at->offset += slice.iov_len;
            return slice;
        }
    }
    return (struct iovec){NULL, 0};
}

static void gather_chunk(const struct stream *stream, struct position at, struct chunk *chunk)
{
    for (chunk->count = chunk->size = 0; chunk->count < MAX_PIECES_PER_SYSCALL; chunk->count++) {
        struct iovec slice = next_slice(stream, &at, CHUNK_BYTES - chunk->size);
        if (!slice.iov_len)
            break;
        chunk->slices[chunk->count] = slice;
        chunk->size += slice.iov_len;
    }
}

static void checksum_next(struct stream *stream, struct position *at, size_t size)
{
    for (struct iovec slice; (slice = next_slice(stream, at, size)).iov_len; size -= slice.iov_len)
        stream->checksums[at->part] = crc32c(stream->checksums[at->part], slice.iov_base, slice.iov_len);
}

int stream_parts(const struct connection *connection, struct stream *stream)
{
    begin_stream(stream);
    struct position at = {0};
    struct chunk chunk;
    int error;
    for (checksum_next(stream, &at, 0); (stream->finished = at.part) < stream->parts->count;) {
        gather_chunk(stream, at, &chunk);
        if (stream->direction == SENDING) {
            /* The checksum goes first because it prefetches: it draws cold memory in faster than the system's copy. */
            checksum_next(stream, &at, chunk.size);
            if ((error = move_all(connection, SENDING, chunk.slices, chunk.count)))
                return error;
        } else {
            size_t received;
            if ((error = move_some(connection, RECEIVING, chunk.slices, chunk.count, &received)))
                return error;
            checksum_next(stream, &at, received);
        }
    }
    return 0;
}
