/* A client's request to one node: a message, the node's entries in reply, and then the bytes of the parts. */
#pragma once

#include "staging.h"

struct node_request {
    struct connection connection;
    struct bytes message;
    struct identities identities;
    struct parts parts;
    struct bytes segments; /* Without data, the bytes travel on the socket. */
    struct bytes reply;    /* With data, these are the node's entries, and the socket is not used. */
    struct lane lane;      /* With one, the bytes are staged, and `segments` are those of the node's agent. */

    int error;
    double elapsed_s;
    uint8_t *statuses;
    struct frame refusal; /* The message, if the node sent one in place of its entries. */
};

/* Whether the node's memory is mapped here. */
static inline bool shares_memory(const struct node_request *request)
{
    return request->segments.data && !request->lane.buffer;
}

/* Whether it has few enough bytes to end within about a millisecond. */
bool round_may_be_short(const struct node_request *requests, size_t count, size_t copy_threads);

/* Runs all requests of a round at once, to read (RECEIVING) or to write (SENDING), and fills in their results. */
void run_round(struct node_request *requests, size_t count, enum direction direction, size_t copy_threads);
