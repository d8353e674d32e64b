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

int stream_parts(const struct connection *connection, struct stream *stream);
