/* A client's batch. A lane is its share for one node: a request, the table in reply, and the bytes of the parts. */
#pragma once

#include "wire.h"

struct lane {
    struct connection connection;
    struct bytes request;
    struct identities identities;
    struct parts parts;
    struct bytes segments; /* No data means TCP. */

    int error;
    uint8_t *statuses;
    struct frame message; /* What the node said where a table was due, if anything. */
};

/* Runs all lanes at once, to read (RECEIVING) or to write (SENDING), and fills in their results. */
void lanes_run(struct lane *lanes, size_t count, enum direction direction, size_t copy_threads);
