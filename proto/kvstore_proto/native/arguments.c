#include "arguments.h"

#include <math.h>

#include "extents.h"

#define REFUSE(...) (PyErr_Format(PyExc_ValueError, __VA_ARGS__), false)

/* Only `bytes` will do: nothing can change or move them while the GIL is released. */
int as_bytes(PyObject *object, void *bytes)
{
    char *data;
    Py_ssize_t size;
    if (PyBytes_AsStringAndSize(object, &data, &size) < 0)
        return false;
    *(struct bytes *)bytes = (struct bytes){(const uint8_t *)data, size};
    return true;
}

static bool require_whole_items(const char *name, struct bytes packed, size_t item_bytes)
{
    return packed.size % item_bytes == 0 ||
           REFUSE("%s must hold items of %zu bytes, but has %zu bytes", name, item_bytes, packed.size);
}

int as_digests(PyObject *object, void *bytes)
{
    return as_bytes(object, bytes) && require_whole_items("digests", *(struct bytes *)bytes, DIGEST_BYTES);
}

bool require_size(const char *name, struct bytes packed, size_t count, size_t item_bytes)
{
    return packed.size == count * item_bytes ||
           REFUSE("%s must hold %zu items of %zu bytes, but has %zu bytes", name, count, item_bytes, packed.size);
}

static bool require_memory(const char *name, size_t index, uint64_t address, uint64_t size)
{
    return size == 0 || (address != 0 && size <= PY_SSIZE_T_MAX && address <= UINT64_MAX - size) ||
           REFUSE("%s %zu cannot be memory: %zu bytes at address %zu", name, index, (size_t)size, (size_t)address);
}

int as_segments(PyObject *object, void *bytes)
{
    struct bytes *segments = bytes;
    if (!as_bytes(object, segments) || !require_whole_items("segments", *segments, SEGMENT_BYTES))
        return false;
    for (size_t i = 0; i < segments->size / SEGMENT_BYTES; i++)
        if (!require_memory("segment", i, u64_at(segments->data, 2 * i), u64_at(segments->data, 2 * i + 1)))
            return false;
    return true;
}

int as_lane(PyObject *object, void *result)
{
    struct lane *lane = result;
    unsigned long long address;
    if (!PyArg_ParseTuple(object, "iO&Kd:lane", &lane->agent.fd, as_bytes, &lane->peer, &address, &lane->agent.stall_s))
        return false;
    lane->buffer = (uint8_t *)(uintptr_t)address;
    return require_memory("lane", 0, address, 2 * STAGED_CHUNK_BYTES);
}

static bool integer_between(const char *name, PyObject *object, long least, long most, size_t *result)
{
    int overflow;
    long value = PyLong_AsLongAndOverflow(object, &overflow);
    if (value == -1 && PyErr_Occurred())
        return false;
    *result = value;
    return (!overflow && least <= value && value <= most) ||
           REFUSE("%s must be from %ld to %ld, not %R", name, least, most, object);
}

int as_seed(PyObject *object, void *uint32)
{
    size_t value;
    if (!integer_between("seed", object, 0, UINT32_MAX, &value))
        return false;
    *(uint32_t *)uint32 = value;
    return true;
}

int as_threads(PyObject *object, void *size)
{
    return integer_between("threads", object, 1, INT_MAX, size);
}

int as_trailer_size(PyObject *object, void *size)
{
    return integer_between("trailer_size", object, 0, MAX_PAYLOAD_BYTES, size);
}

int as_deadline(PyObject *object, void *seconds)
{
    double value = *(double *)seconds = PyFloat_AsDouble(object);
    if (value == -1 && PyErr_Occurred())
        return false;
    return !isnan(value) || REFUSE("deadline must be a time on time.monotonic()'s clock, not nan");
}

bool require_extents_inside(struct bytes extents, struct bytes segments)
{
    if (!require_whole_items("extents", extents, EXTENT_BYTES))
        return false;
    for (size_t i = 0; i < extents.size / EXTENT_BYTES; i++) {
        struct extent extent = extent_at(extents.data, i);
        if (!extent_is_inside(extent, segments))
            return REFUSE("extent %zu lies outside the segments: %zu bytes at offset %zu of segment %zu", i,
                          extent.length, extent.offset, extent.segment);
    }
    return true;
}

static bool parts_from_counts(struct parts *parts, struct bytes counts, size_t piece_count,
                              const struct identities *identities)
{
    size_t count = counts.size / sizeof(uint32_t);
    if (!require_whole_items("counts", counts, sizeof(uint32_t)) ||
        !require_size("digests", identities->digests, count, DIGEST_BYTES))
        return false;
    if (!parts_allocate(parts, count, piece_count))
        return PyErr_NoMemory();
    for (size_t part = 0; part < count; part++)
        parts->first[part + 1] = parts->first[part] + u32_at(counts.data, part);
    return parts->first[count] == piece_count ||
           REFUSE("counts must add up to %zu, but add up to %zu", piece_count, parts->first[count]);
}

bool parts_from_pieces(struct parts *parts, struct packed_pieces pieces, const struct identities *identities)
{
    size_t piece_count = pieces.addresses.size / sizeof(uint64_t), total_bytes = 0;
    if (!require_whole_items("addresses", pieces.addresses, sizeof(uint64_t)) ||
        !require_size("sizes", pieces.sizes, piece_count, sizeof(uint64_t)) ||
        !parts_from_counts(parts, pieces.counts, piece_count, identities))
        return false;
    for (size_t i = 0; i < piece_count; i++) {
        uint64_t address = u64_at(pieces.addresses.data, i), size = u64_at(pieces.sizes.data, i);
        if (!require_memory("piece", i, address, size))
            return false;
        if (__builtin_add_overflow(total_bytes, size, &total_bytes))
            return REFUSE("sizes add up to more than an address space");
        parts->pieces[i] = (struct iovec){(void *)address, size};
    }
    return true;
}

bool parts_from_extents(struct parts *parts, struct bytes extents, struct bytes counts, struct bytes segments,
                        const struct identities *identities)
{
    size_t piece_count = extents.size / EXTENT_BYTES;
    if (!require_extents_inside(extents, segments) || !parts_from_counts(parts, counts, piece_count, identities))
        return false;
    for (size_t i = 0; i < piece_count; i++)
        parts->pieces[i] = extent_piece(extent_at(extents.data, i), segments);
    return true;
}

bool node_request_from_tuple(struct node_request *request, PyObject *tuple, double deadline_s)
{
    if (!PyTuple_Check(tuple)) {
        PyErr_Format(PyExc_TypeError, "a node request must be a tuple, not %R", Py_TYPE(tuple));
        return false;
    }
    struct packed_pieces pieces;
    PyObject *segments, *last = NULL;
    request->connection.deadline_s = request->lane.agent.deadline_s = deadline_s;
    if (!PyArg_ParseTuple(tuple, "iO&O&O&O&O&O&O|O:node request", &request->connection.fd, as_bytes, &request->message,
                          as_seed, &request->identities.seed, as_bytes, &request->identities.digests, as_bytes,
                          &pieces.addresses, as_bytes, &pieces.sizes, as_bytes, &pieces.counts, &segments, &last) ||
        (last && !(PyTuple_Check(last) ? as_lane(last, &request->lane) : as_bytes(last, &request->reply))) ||
        (segments != Py_None && !as_segments(segments, &request->segments)) ||
        !parts_from_pieces(&request->parts, pieces, &request->identities))
        return false;
    request->statuses = malloc(request->parts.count + 1);
    return request->statuses || PyErr_NoMemory();
}

void node_request_free(struct node_request *request)
{
    parts_free(&request->parts);
    free(request->statuses);
    free(request->refusal.payload);
}
