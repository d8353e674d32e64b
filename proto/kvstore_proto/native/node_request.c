#include "node_request.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "parallel.h"

/* What one thread copies in about a millisecond. A byte on a socket costs several that are copied. */
#define SHORT_BYTES_A_THREAD (8 << 20)
#define SOCKET_COST 8

struct round {
    struct node_request *requests;
    enum direction direction;
    atomic_size_t spare_threads;
};

/* A running request. A part's status in the request turns from FAILED to OK once all its bytes have moved. */
struct transfer {
    struct round *round;
    struct node_request *request;
    struct entries entries;
    uint32_t *checksums;
    atomic_bool timed_out;
};

static int exchange_entries(struct node_request *request, struct bytes sent, const struct bytes *segments,
                            struct entries *entries)
{
    if (request->reply.data)
        return entries_parse(entries, request->reply, &request->parts, segments);
    struct frame reply = {0};
    int error = exchange_frame(&request->connection, sent, &reply);
    if (!error && reply.kind == FRAME_MESSAGE) {
        request->refusal = reply;
        return EPROTO;
    }
    if (!error && (reply.kind != FRAME_ENTRIES || reply.version != FRAME_VERSION))
        error = EPROTO;
    if (!error)
        error = entries_parse(entries, (struct bytes){reply.payload, reply.size}, &request->parts, segments);
    free(reply.payload);
    return error;
}

static void copy_one_part(void *context, size_t part)
{
    struct transfer *transfer = context;
    struct node_request *request = transfer->request;
    if (transfer->entries.statuses[part] != STATUS_OK)
        return;
    if (is_overdue(&request->connection)) {
        transfer->timed_out = true;
        return;
    }
    const struct parts *ours = &request->parts, *theirs = &transfer->entries.extents;
    uint32_t crc = identity_checksum(&request->identities, part);
    transfer->checksums[part] = transfer->round->direction == SENDING ? part_copy(crc, theirs, ours, part)
                                                                      : part_copy(crc, ours, theirs, part);
    request->statuses[part] = STATUS_OK;
}

static size_t borrow_threads(struct round *round, size_t wanted)
{
    size_t spare = round->spare_threads;
    while (!atomic_compare_exchange_weak(&round->spare_threads, &spare, spare - smaller(spare, wanted)))
        continue;
    return smaller(spare, wanted);
}

static int move_by_memory(struct transfer *transfer)
{
    size_t borrowed = borrow_threads(transfer->round, useful_copy_threads(&transfer->entries.extents) - 1);
    parallel_for(transfer->request->parts.count, 1 + borrowed, copy_one_part, transfer);
    transfer->round->spare_threads += borrowed;
    return transfer->timed_out ? ETIMEDOUT : 0;
}

static int move_as_stream(struct transfer *transfer)
{
    struct node_request *request = transfer->request;
    struct stream stream = {transfer->round->direction, &request->parts, &request->identities,
                            transfer->entries.statuses, transfer->checksums, 0};
    const struct parts *theirs = &transfer->entries.extents;
    struct bytes sources = {(const uint8_t *)theirs->pieces, theirs->first[theirs->count] * sizeof *theirs->pieces};
    int error;
    if (!request->lane.buffer)
        error = stream_parts(&request->connection, &stream);
    else if (stream.direction == SENDING)
        error = stage_parts(request->lane.buffer, &request->connection, &stream, &request->refusal);
    else
        error = pull_parts(&request->lane, sources, NULL, &stream);
    memcpy(request->statuses, transfer->entries.statuses, stream.finished);
    return error;
}

static int move_parts(struct transfer *transfer)
{
    return shares_memory(transfer->request) ? move_by_memory(transfer) : move_as_stream(transfer);
}

static int read_parts(struct transfer *transfer)
{
    struct node_request *request = transfer->request;
    int error = move_parts(transfer);
    for (size_t part = 0; part < request->parts.count; part++) {
        if (transfer->entries.statuses[part] != STATUS_OK)
            request->statuses[part] = transfer->entries.statuses[part];
        else if (request->statuses[part] == STATUS_OK && transfer->checksums[part] != transfer->entries.checksums[part])
            request->statuses[part] = STATUS_CORRUPT;
    }
    return error;
}

static bool awaits_commit(uint8_t status)
{
    return status == STATUS_OK || status == STATUS_PRESENT;
}

static int write_parts(struct transfer *transfer)
{
    struct node_request *request = transfer->request;
    size_t count = request->parts.count;
    const uint8_t *reserved = transfer->entries.statuses;
    size_t awaiting = 0;
    for (size_t part = 0; part < count; part++)
        awaiting += awaits_commit(reserved[part]);
    if (!awaiting) {
        memcpy(request->statuses, reserved, count);
        return 0;
    }

    struct entries committed = {0};
    struct bytes trailer = {(const uint8_t *)transfer->checksums, count * sizeof *transfer->checksums};
    int error = move_parts(transfer);
    if (!error)
        error = exchange_entries(request, trailer, NULL, &committed);
    for (size_t part = 0; part < count; part++) {
        if (!error)
            request->statuses[part] = committed.statuses[part];
        else
            request->statuses[part] = awaits_commit(reserved[part]) ? STATUS_FAILED : reserved[part];
    }
    entries_free(&committed);
    return error;
}

static void run_request(void *context, size_t index)
{
    struct round *round = context;
    struct node_request *request = &round->requests[index];
    struct transfer transfer = {round, request, .checksums = calloc(request->parts.count + 1, sizeof(uint32_t))};
    const struct bytes *segments = request->segments.data ? &request->segments : NULL;

    double started_s = monotonic_s();
    memset(request->statuses, STATUS_FAILED, request->parts.count);
    request->error =
        transfer.checksums ? exchange_entries(request, request->message, segments, &transfer.entries) : ENOMEM;
    if (!request->error)
        request->error = round->direction == SENDING ? write_parts(&transfer) : read_parts(&transfer);
    entries_free(&transfer.entries);
    free(transfer.checksums);
    request->elapsed_s = monotonic_s() - started_s;
}

bool round_may_be_short(const struct node_request *requests, size_t count, size_t copy_threads)
{
    size_t cost = 0, most = SHORT_BYTES_A_THREAD * smaller(copy_threads, 2);
    for (const struct node_request *request = requests; request < requests + count; request++)
        for (size_t part = 0; part < request->parts.count; part++) {
            size_t size = part_size(&request->parts, part);
            /* A thread does not look at the time within a part. */
            if (size > SHORT_BYTES_A_THREAD / 4 || (cost += shares_memory(request) ? size : SOCKET_COST * size) > most)
                return false;
        }
    return true;
}

void run_round(struct node_request *requests, size_t count, enum direction direction, size_t copy_threads)
{
    /* A shared-memory request copies on its own thread, which counts against the budget. */
    for (size_t index = 0; index < count; index++)
        if (shares_memory(&requests[index]) && copy_threads)
            copy_threads--;
    struct round round = {requests, direction, copy_threads};
    parallel_for(count, count, run_request, &round);
}
