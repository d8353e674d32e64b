/* The bodies of parts on their way through RDMA staging. docs/rdma.md has the reasons, and docs/protocol.md the format.
 *
 * The bodies are one stream, cut into chunks. A buffer holds two chunks, so that one is copied while the other is on
 * the wire. The receiver's RDMA agent pulls each chunk when told to, and says when it has come. */
#pragma once

#include "stream.h"
#include "wire.h"

#define STAGED_CHUNK_BYTES (2 << 20)

struct lane {
    struct connection agent;
    struct bytes peer; /* the name of the agent to pull from */
    uint8_t *buffer;   /* Without one, there is no lane. */
};

/* `sources` are the stream's pieces in the peer's memory, as iovecs. If they are a `writer`'s own buffer, it says when
 * it has filled each chunk, and is told when that has left. The agent's stall is ETIME, and its failure ECOMM. */
int pull_parts(const struct lane *lane, struct bytes sources, const struct connection *writer, struct stream *stream);

/* The writer's side of that. A message from the node ends it with EPROTO, and is left in `refusal`. */
int stage_parts(uint8_t *buffer, const struct connection *node, struct stream *stream, struct frame *refusal);
