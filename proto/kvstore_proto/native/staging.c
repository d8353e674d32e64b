#include "staging.h"

#include <errno.h>
#include <stdlib.h>

#include "crc32c.h"

static const uint8_t SIGNAL = 1;
static const uint8_t EMPTY_ENTRIES[] = {'K', 'V', FRAME_VERSION, FRAME_ENTRIES, 0, 0, 0, 0};

/* Returns the number of chunks. */
static size_t begin_chunks(struct stream *stream)
{
    return (begin_stream(stream) + STAGED_CHUNK_BYTES - 1) / STAGED_CHUNK_BYTES;
}

static void copy_chunk(struct stream *stream, struct position *at, uint8_t *buffer, size_t chunk)
{
    uint8_t *staged = buffer + chunk % 2 * STAGED_CHUNK_BYTES, *end = staged + STAGED_CHUNK_BYTES;
    for (struct iovec slice; (slice = next_slice(stream, at, end - staged)).iov_len; staged += slice.iov_len) {
        uint32_t *crc = &stream->checksums[at->part];
        *crc = stream->direction == SENDING ? crc32c_copy(*crc, staged, slice.iov_base, slice.iov_len)
                                            : crc32c_copy(*crc, slice.iov_base, staged, slice.iov_len);
    }
    crc32c_copy_fence();
    stream->finished = at->part;
}

static int agents_fault(int error)
{
    return !error ? 0 : error == ETIMEDOUT ? ETIME : ECOMM;
}

static int send_job(const struct lane *lane, struct bytes sources)
{
    uint32_t sizes[] = {lane->peer.size, sources.size};
    struct iovec job[] = {
        {sizes, sizeof sizes}, {(void *)lane->peer.data, lane->peer.size}, {(void *)sources.data, sources.size}};
    return agents_fault(move_all(&lane->agent, SENDING, job, 3));
}

static int order_chunk(const struct lane *lane, const struct connection *writer)
{
    int error = writer ? receive_bytes(writer, &(uint8_t){0}, 1) : 0;
    return error ? error : agents_fault(send_bytes(&lane->agent, &SIGNAL, 1));
}

static int await_chunk(const struct lane *lane, const struct connection *writer)
{
    int error = agents_fault(receive_bytes(&lane->agent, &(uint8_t){0}, 1));
    return error || !writer ? error : send_bytes(writer, EMPTY_ENTRIES, sizeof EMPTY_ENTRIES);
}

int pull_parts(const struct lane *lane, struct bytes sources, const struct connection *writer, struct stream *stream)
{
    size_t chunks = begin_chunks(stream);
    int error = 0;
    if (!chunks || (error = send_job(lane, sources)) || (error = order_chunk(lane, writer)))
        return error;
    struct position at = {0};
    for (size_t chunk = 0; chunk < chunks; chunk++) {
        if ((chunk + 1 < chunks && (error = order_chunk(lane, writer))) || (error = await_chunk(lane, writer)))
            return error;
        copy_chunk(stream, &at, lane->buffer, chunk);
    }
    return 0;
}

static int await_departure(const struct connection *node, struct frame *refusal)
{
    struct frame reply = {0};
    int error = exchange_frame(node, (struct bytes){0}, &reply);
    if (!error && reply.kind == FRAME_MESSAGE) {
        *refusal = reply;
        return EPROTO;
    }
    free(reply.payload);
    return error;
}

int stage_parts(uint8_t *buffer, const struct connection *node, struct stream *stream, struct frame *refusal)
{
    size_t chunks = begin_chunks(stream);
    struct position at = {0};
    int error = 0;
    for (size_t filled = 0, departed = 0; !error && departed < chunks;) {
        if (filled < smaller(chunks, departed + 2)) {
            copy_chunk(stream, &at, buffer, filled++);
            error = send_bytes(node, &SIGNAL, 1);
        } else {
            error = await_departure(node, refusal);
            departed++;
        }
    }
    return error;
}
