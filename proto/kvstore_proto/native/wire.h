/* Frames and tables as they come from a peer, which is never trusted. wire.py describes the format. */
#pragma once

#include "connection.h"
#include "parts.h"

#define WIRE_VERSION 1
#define MAX_PAYLOAD_BYTES (64 * 1024 * 1024)

enum frame_kind { FRAME_MESSAGE = 1, FRAME_TABLE = 2 };

/* Only those that the kernel acts on. It passes the others through. */
enum status { STATUS_OK = 0, STATUS_PRESENT = 2, STATUS_CORRUPT = 5, STATUS_FAILED = 6 };

struct frame {
    uint8_t version, kind;
    uint32_t size;
    uint8_t *payload; /* The caller frees it, also after an error. */
};

struct table {
    uint8_t *statuses;
    uint32_t *checksums;
    struct parts extents;
};

/* Sends `request`, then receives one frame and not a byte more. */
int exchange_frame(const struct connection *connection, struct bytes request, struct frame *reply);

/* Fills a zeroed `table`, which table_free must follow. With `segments`, the extents of each OK part must add up to
 * its size in `expected`. With NULL, it must have none. */
int table_parse(struct table *table, struct bytes payload, const struct parts *expected, const struct bytes *segments);
void table_free(struct table *table);
