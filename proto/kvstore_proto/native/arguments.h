/* Turns Python's arguments into the kernel's structs. A false result means that an exception is set. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "node_request.h"

/* Converters for PyArg_ParseTuple's "O&". */
int as_bytes(PyObject *object, void *bytes);
int as_segments(PyObject *object, void *bytes);
int as_seed(PyObject *object, void *uint32);
int as_deadline(PyObject *object, void *seconds);
int as_threads(PyObject *object, void *size);
int as_trailer_size(PyObject *object, void *size);

struct packed_spans {
    struct bytes addresses, sizes, counts;
};

bool require_size(const char *name, struct bytes packed, size_t count, size_t item_bytes);
bool require_same_sizes(const struct parts *from, const struct parts *to);
bool require_extents_inside(struct bytes extents, struct bytes segments);

/* Each fills a zeroed struct, which must be freed whether or not it succeeds. */
bool parts_from_spans(struct parts *parts, struct packed_spans spans, const struct identities *identities);
bool parts_from_extents(struct parts *parts, struct bytes extents, struct bytes counts, struct bytes segments,
                        const struct identities *identities);
bool lane_from_tuple(struct lane *lane, PyObject *tuple, double deadline_s);
void lane_free(struct lane *lane);
