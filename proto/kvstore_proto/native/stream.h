/* The bodies of parts on a socket, back to back, checksummed as they pass. */
#pragma once

#include "connection.h"
#include "parts.h"

struct stream {
    enum direction direction;
    const struct parts *parts;
    const struct identities *identities;
    const uint8_t *statuses; /* Only OK parts move. NULL moves all. */
    uint32_t *checksums;     /* Set for the parts that move. */
    size_t finished;         /* Set to the count of the leading parts that are whole or were skipped. */
};

struct position {
    size_t part, piece, offset;
};

/* Starts the checksums of the parts that move, and returns their size. */
size_t begin_stream(struct stream *stream);

/* Steps over the next slice of at most `limit` bytes. Empty only if `limit` is 0 or no byte is left. */
struct iovec next_slice(const struct stream *stream, struct position *at, size_t limit);

int stream_parts(const struct connection *connection, struct stream *stream);
