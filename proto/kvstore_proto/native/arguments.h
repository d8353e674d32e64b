/* Turns Python's arguments into this module's structs. A false result means that an exception is set. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "node_request.h"

/* Py_buffer joins the limited API only in 3.11. These two are in the stable ABI of every release, though deprecated
 * and gone from newer headers. Their flaw is that nothing holds the buffer afterwards: a memoryview or the GIL must. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
PyAPI_FUNC(int) PyObject_AsReadBuffer(PyObject *object, const void **buffer, Py_ssize_t *size);
PyAPI_FUNC(int) PyObject_AsWriteBuffer(PyObject *object, void **buffer, Py_ssize_t *size);

/* Converters for PyArg_ParseTuple's "O&". */
int as_bytes(PyObject *object, void *bytes);
int as_digests(PyObject *object, void *bytes);
int as_segments(PyObject *object, void *bytes);
int as_lane(PyObject *object, void *lane);
int as_seed(PyObject *object, void *uint32);
int as_deadline(PyObject *object, void *seconds);
int as_threads(PyObject *object, void *size);
int as_trailer_size(PyObject *object, void *size);

struct packed_pieces {
    struct bytes addresses, sizes, counts;
};

bool require_size(const char *name, struct bytes packed, size_t count, size_t item_bytes);
bool require_extents_inside(struct bytes extents, struct bytes segments);

/* Each fills a zeroed struct, which must be freed whether or not it succeeds. */
bool parts_from_pieces(struct parts *parts, struct packed_pieces pieces, const struct identities *identities);
bool parts_from_extents(struct parts *parts, struct bytes extents, struct bytes counts, struct bytes segments,
                        const struct identities *identities);
bool node_request_from_tuple(struct node_request *request, PyObject *tuple, double deadline_s);
void node_request_free(struct node_request *request);
