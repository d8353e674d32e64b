/* Parses frames and entries from another process, which is never trusted. docs/protocol.md has the format. */
#pragma once

#include "connection.h"
#include "parts.h"

#define FRAME_VERSION 1
#define MAX_PAYLOAD_BYTES (64 * 1024 * 1024)

enum frame_kind { FRAME_MESSAGE = 1, FRAME_ENTRIES = 2 };

/* These are the statuses that this module acts on. It passes the others through. */
enum status { STATUS_OK = 0, STATUS_PRESENT = 2, STATUS_CORRUPT = 5, STATUS_FAILED = 6 };

struct frame {
    uint8_t version, kind;
    uint32_t size;
    uint8_t *payload; /* The caller frees it, also after an error. */
};

struct entries {
    uint8_t *statuses;
    uint32_t *checksums;
    struct parts extents;
};

/* Sends `request`, then receives one frame and not a byte more. */
int exchange_frame(const struct connection *connection, struct bytes request, struct frame *reply);

/* Fills a zeroed `entries`, which entries_free must follow. With `segments`, the extents of each OK part must add up to
 * its size in `expected`. With NULL, it must have none. */
int entries_parse(struct entries *entries, struct bytes payload, const struct parts *expected,
                  const struct bytes *segments);
void entries_free(struct entries *entries);
