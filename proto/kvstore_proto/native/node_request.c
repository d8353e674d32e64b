#include "node_request.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "parallel.h"
#include "stream.h"

struct batch {
    struct lane *lanes;
    enum direction direction;
    atomic_size_t spare_threads;
};

/* One lane at work. A part's status in the lane turns from FAILED to OK when all its bytes have moved. */
struct transfer {
    struct batch *batch;
    struct lane *lane;
    struct table table;
    uint32_t *checksums;
    atomic_bool timed_out;
};

static int exchange_table(struct lane *lane, struct bytes request, const struct bytes *segments, struct table *table)
{
    struct frame reply = {0};
    int error = exchange_frame(&lane->connection, request, &reply);
    if (!error && reply.kind == FRAME_MESSAGE) {
        lane->message = reply;
        return EPROTO;
    }
    if (!error && (reply.kind != FRAME_TABLE || reply.version != WIRE_VERSION))
        error = EPROTO;
    if (!error)
        error = table_parse(table, (struct bytes){reply.payload, reply.size}, &lane->parts, segments);
    free(reply.payload);
    return error;
}

static void copy_one_part(void *context, size_t part)
{
    struct transfer *transfer = context;
    struct lane *lane = transfer->lane;
    if (transfer->table.statuses[part] != STATUS_OK)
        return;
    if (is_overdue(&lane->connection)) {
        transfer->timed_out = true;
        return;
    }
    const struct parts *ours = &lane->parts, *theirs = &transfer->table.extents;
    uint32_t crc = identity_checksum(&lane->identities, part);
    transfer->checksums[part] = transfer->batch->direction == SENDING ? part_copy(crc, theirs, ours, part)
                                                                      : part_copy(crc, ours, theirs, part);
    lane->statuses[part] = STATUS_OK;
}

static size_t borrow_threads(struct batch *batch, size_t wanted)
{
    size_t spare = batch->spare_threads;
    while (!atomic_compare_exchange_weak(&batch->spare_threads, &spare, spare - smaller(spare, wanted)))
        continue;
    return smaller(spare, wanted);
}

static int move_by_memory(struct transfer *transfer)
{
    size_t borrowed = borrow_threads(transfer->batch, useful_copy_threads(&transfer->table.extents) - 1);
    parallel_for(transfer->lane->parts.count, 1 + borrowed, copy_one_part, transfer);
    transfer->batch->spare_threads += borrowed;
    return transfer->timed_out ? ETIMEDOUT : 0;
}

static int move_by_socket(struct transfer *transfer)
{
    struct lane *lane = transfer->lane;
    struct stream stream = {transfer->batch->direction, &lane->parts,        &lane->identities,
                            transfer->table.statuses,   transfer->checksums, 0};
    int error = stream_parts(&lane->connection, &stream);
    memcpy(lane->statuses, transfer->table.statuses, stream.finished);
    return error;
}

static int move_parts(struct transfer *transfer)
{
    return transfer->lane->segments.data ? move_by_memory(transfer) : move_by_socket(transfer);
}

static int read_parts(struct transfer *transfer)
{
    struct lane *lane = transfer->lane;
    int error = move_parts(transfer);
    for (size_t part = 0; part < lane->parts.count; part++) {
        if (transfer->table.statuses[part] != STATUS_OK)
            lane->statuses[part] = transfer->table.statuses[part];
        else if (lane->statuses[part] == STATUS_OK && transfer->checksums[part] != transfer->table.checksums[part])
            lane->statuses[part] = STATUS_CORRUPT;
    }
    return error;
}

static bool awaits_commit(uint8_t status)
{
    return status == STATUS_OK || status == STATUS_PRESENT;
}

static int write_parts(struct transfer *transfer)
{
    struct lane *lane = transfer->lane;
    size_t count = lane->parts.count;
    const uint8_t *reserved = transfer->table.statuses;
    size_t awaiting = 0;
    for (size_t part = 0; part < count; part++)
        awaiting += awaits_commit(reserved[part]);
    if (!awaiting) {
        memcpy(lane->statuses, reserved, count);
        return 0;
    }

    struct table committed = {0};
    struct bytes trailer = {(const uint8_t *)transfer->checksums, count * sizeof *transfer->checksums};
    int error = move_parts(transfer);
    if (!error)
        error = exchange_table(lane, trailer, NULL, &committed);
    for (size_t part = 0; part < count; part++) {
        if (!error)
            lane->statuses[part] = committed.statuses[part];
        else
            lane->statuses[part] = awaits_commit(reserved[part]) ? STATUS_FAILED : reserved[part];
    }
    table_free(&committed);
    return error;
}

static void run_lane(void *context, size_t index)
{
    struct batch *batch = context;
    struct lane *lane = &batch->lanes[index];
    struct transfer transfer = {batch, lane, .checksums = calloc(lane->parts.count + 1, sizeof(uint32_t))};
    const struct bytes *segments = lane->segments.data ? &lane->segments : NULL;

    memset(lane->statuses, STATUS_FAILED, lane->parts.count);
    lane->error = transfer.checksums ? exchange_table(lane, lane->request, segments, &transfer.table) : ENOMEM;
    if (!lane->error)
        lane->error = batch->direction == SENDING ? write_parts(&transfer) : read_parts(&transfer);
    table_free(&transfer.table);
    free(transfer.checksums);
}

void lanes_run(struct lane *lanes, size_t count, enum direction direction, size_t copy_threads)
{
    /* A shared-memory lane copies on its own thread, which counts against the budget. */
    for (size_t index = 0; index < count; index++)
        if (lanes[index].segments.data && copy_threads)
            copy_threads--;
    struct batch batch = {lanes, direction, copy_threads};
    parallel_for(count, count, run_lane, &batch);
}
