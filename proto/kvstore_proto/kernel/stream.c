#include "stream.h"

#include "crc32c.h"
#include "wire.h"

/* The most that one system call moves, so that its bytes are still in the core's cache for the checksum. */
#define CHUNK_BYTES (256 * 1024)

struct position {
    size_t part, span, offset;
};

static bool moves(const struct stream *stream, size_t part)
{
    return !stream->statuses || stream->statuses[part] == STATUS_OK;
}

/* Steps over the next run of at most `limit` bytes. Empty only if `limit` is 0 or no byte is left. */
static struct iovec next_run(const struct stream *stream, struct position *at, size_t limit)
{
    const struct parts *parts = stream->parts;
    while (at->part < parts->count) {
        if (!moves(stream, at->part) || at->span == parts->first[at->part + 1]) {
            *at = (struct position){at->part + 1, parts->first[at->part + 1], 0};
        } else if (at->offset == parts->spans[at->span].iov_len) {
            *at = (struct position){at->part, at->span + 1, 0};
        } else {
            const struct iovec *span = &parts->spans[at->span];
            struct iovec run = {(uint8_t *)span->iov_base + at->offset, smaller(span->iov_len - at->offset, limit)};
            at->offset += run.iov_len;
            return run;
        }
    }
    return (struct iovec){NULL, 0};
}

static size_t gather_chunk(const struct stream *stream, struct position at, struct iovec *runs)
{
    size_t count = 0, room = CHUNK_BYTES;
    while (count < MAX_SPANS_PER_SYSCALL && (runs[count] = next_run(stream, &at, room)).iov_len)
        room -= runs[count++].iov_len;
    return count;
}

static void checksum_moved(struct stream *stream, struct position *at, size_t moved)
{
    for (struct iovec run; (run = next_run(stream, at, moved)).iov_len; moved -= run.iov_len)
        stream->checksums[at->part] = crc32c(stream->checksums[at->part], run.iov_base, run.iov_len);
    stream->finished = at->part;
}

int stream_parts(const struct connection *connection, struct stream *stream)
{
    for (size_t part = 0; part < stream->parts->count; part++)
        if (moves(stream, part))
            stream->checksums[part] = identity_checksum(stream->identities, part);

    struct position at = {0};
    for (size_t moved = 0;;) {
        checksum_moved(stream, &at, moved);
        if (stream->finished == stream->parts->count)
            return 0;
        struct iovec runs[MAX_SPANS_PER_SYSCALL];
        int error = move_some(connection, stream->direction, runs, gather_chunk(stream, at, runs), &moved);
        if (error)
            return error;
    }
}
