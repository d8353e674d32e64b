/* The module, and its functions that move bytes, described in _native.pyi. Each releases the GIL once at most,
 * unless a read has taken it back too early (gil.c). */
#include "arguments.h"

#include "crc32c.h"
#include "digests.h"
#include "extents.h"
#include "gil.h"
#include "send_extents.h"

/* Taking the GIL back can cost 5 ms, far more than the checksum of anything shorter. */
#define MIN_CRC_BYTES_WITHOUT_GIL (64 * 1024)

static PyObject *raise_errno(int error)
{
    errno = error;
    return PyErr_SetFromErrno(PyExc_OSError);
}

/* Makes a `bytes` for the caller to fill through `*data` before Python sees it. `*data` is aligned for any number. */
static PyObject *new_bytes(size_t size, void **data)
{
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, size);
    *data = bytes ? PyBytes_AsString(bytes) : NULL;
    return bytes;
}

static PyObject *py_crc32c(PyObject *Py_UNUSED(module), PyObject *args, PyObject *keywords)
{
    static char *names[] = {"data", "seed", NULL};
    struct bytes data;
    uint32_t crc = 0;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O&|O&:crc32c", names, as_bytes, &data, as_seed, &crc))
        return NULL;
    PyThreadState *released = data.size >= MIN_CRC_BYTES_WITHOUT_GIL ? PyEval_SaveThread() : NULL;
    crc = crc32c(crc, data.data, data.size);
    if (released)
        PyEval_RestoreThread(released);
    return PyLong_FromUnsignedLong(crc);
}

static PyObject *py_checksums(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct identities identities;
    struct packed_pieces pieces;
    struct parts parts = {0};
    PyObject *result = NULL;
    void *checksums;
    if (PyArg_ParseTuple(args, "O&O&O&O&O&:checksums", as_seed, &identities.seed, as_bytes, &identities.digests,
                         as_bytes, &pieces.addresses, as_bytes, &pieces.sizes, as_bytes, &pieces.counts) &&
        parts_from_pieces(&parts, pieces, &identities) && (result = new_bytes(pieces.counts.size, &checksums))) {
        Py_BEGIN_ALLOW_THREADS
        for (size_t part = 0; part < parts.count; part++)
            ((uint32_t *)checksums)[part] = part_checksum(identity_checksum(&identities, part), &parts, part);
        Py_END_ALLOW_THREADS
    }
    parts_free(&parts);
    return result;
}

static bool address_of(PyObject *view, Py_ssize_t index, bool writable, void **address)
{
    Py_ssize_t size;
    if (!PyMemoryView_Check(view)) {
        PyErr_Format(PyExc_TypeError, "buffer %zd must be a memoryview, not %R", index, Py_TYPE(view));
    } else if (PyObject_AsReadBuffer(view, (const void **)address, &size) < 0) {
        if (PyErr_ExceptionMatches(PyExc_BufferError))
            PyErr_Format(PyExc_BufferError, "buffer %zd is not contiguous: pass each of its pieces as a buffer", index);
    } else if (writable && PyObject_AsWriteBuffer(view, address, &size) < 0) {
        PyErr_Format(PyExc_TypeError, "buffer %zd is read-only: pass a writable one, such as a bytearray", index);
    } else {
        return true;
    }
    return false;
}

static PyObject *py_addresses_of(PyObject *Py_UNUSED(module), PyObject *args, PyObject *keywords)
{
    static char *names[] = {"views", "writable", NULL};
    PyObject *views;
    int writable;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O!p:addresses_of", names, &PyList_Type, &views, &writable))
        return NULL;
    void *addresses;
    Py_ssize_t count = PyList_Size(views);
    PyObject *result = new_bytes(count * sizeof(void *), &addresses);
    for (Py_ssize_t i = 0; result && i < count; i++)
        if (!address_of(PyList_GetItem(views, i), i, writable, (void **)addresses + i))
            Py_CLEAR(result);
    return result;
}

static PyObject *py_exchange(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct connection connection = {0};
    struct bytes request;
    if (!PyArg_ParseTuple(args, "iO&O&|d:exchange", &connection.fd, as_bytes, &request, as_deadline,
                          &connection.deadline_s, &connection.stall_s))
        return NULL;
    struct frame reply = {0};
    struct gil gil;
    gil_leave(&gil, request.size ? SHORT : UNKNOWN); /* With no request, it waits for the peer to speak first. */
    int error = exchange_frame(&connection, request, &reply);
    gil_return(&gil);
    PyObject *result = error ? raise_errno(error)
                             : Py_BuildValue("iiy#", reply.version, reply.kind, reply.payload, (Py_ssize_t)reply.size);
    free(reply.payload);
    return result;
}

static PyObject *request_results(const struct node_request *requests, Py_ssize_t count)
{
    PyObject *results = PyList_New(count);
    for (Py_ssize_t i = 0; results && i < count; i++) {
        const struct node_request *request = &requests[i];
        const char *message = request->refusal.payload ? (const char *)request->refusal.payload : "";
        PyObject *result = Py_BuildValue("iy#y#d", request->error, request->statuses, (Py_ssize_t)request->parts.count,
                                         message, (Py_ssize_t)request->refusal.size, request->elapsed_s);
        if (!result || PyList_SetItem(results, i, result) < 0)
            Py_CLEAR(results);
    }
    return results;
}

static PyObject *run_requests(PyObject *args, const char *format, enum direction direction)
{
    PyObject *sequence;
    double deadline_s, stall_s = 0;
    size_t threads;
    if (!PyArg_ParseTuple(args, format, &sequence, as_deadline, &deadline_s, as_threads, &threads, &stall_s))
        return NULL;
    /* Keeps the requests' bytes alive even if another thread empties the caller's list. */
    PyObject *tuples = PySequence_Tuple(sequence);
    if (!tuples)
        return NULL;
    Py_ssize_t count = PyTuple_Size(tuples);
    struct node_request *requests = calloc(count + 1, sizeof *requests);
    bool valid = requests || PyErr_NoMemory();
    for (Py_ssize_t i = 0; valid && i < count; i++) {
        valid = node_request_from_tuple(&requests[i], PyTuple_GetItem(tuples, i), deadline_s);
        requests[i].connection.stall_s = stall_s;
    }
    PyObject *results = NULL;
    if (valid) {
        struct gil gil;
        bool is_one_copy = direction == RECEIVING && count == 1 && shares_memory(requests);
        gil_leave(&gil, round_may_be_short(requests, count, threads) ? SHORT : is_one_copy ? COPYING : UNKNOWN);
        run_round(requests, count, direction, threads);
        gil_return(&gil);
        results = request_results(requests, count);
    }
    for (Py_ssize_t i = 0; requests && i < count; i++)
        node_request_free(&requests[i]);
    free(requests);
    Py_DECREF(tuples);
    return results;
}

static PyObject *py_read(PyObject *Py_UNUSED(module), PyObject *args)
{
    return run_requests(args, "OO&O&|d:read", RECEIVING);
}

static PyObject *py_write(PyObject *Py_UNUSED(module), PyObject *args)
{
    return run_requests(args, "OO&O&|d:write", SENDING);
}

static PyObject *py_send(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct connection connection = {0};
    struct bytes head, extents, segments, segment_fds;
    if (!PyArg_ParseTuple(args, "iO&O&O&O&O&|d:send", &connection.fd, as_bytes, &head, as_bytes, &extents, as_segments,
                          &segments, as_bytes, &segment_fds, as_deadline, &connection.deadline_s,
                          &connection.stall_s) ||
        !require_size("segment_fds", segment_fds, segments.size / SEGMENT_BYTES, sizeof(int32_t)) ||
        !require_extents_inside(extents, segments))
        return NULL;
    int error;
    Py_BEGIN_ALLOW_THREADS
    error = send_extents(&connection, head, extents, segments, segment_fds);
    Py_END_ALLOW_THREADS
    return error ? raise_errno(error) : Py_BuildValue("");
}

static PyObject *py_receive(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct connection connection = {0};
    struct identities identities;
    struct bytes extents, counts, segments, sources = {0};
    struct lane lane = {0};
    size_t trailer_size;
    struct parts parts = {0};
    PyObject *checksums = NULL, *trailer = NULL, *result = NULL;
    void *checksums_data, *trailer_data;
    if (PyArg_ParseTuple(args, "iO&O&O&O&O&O&O&|dO&O&:receive", &connection.fd, as_seed, &identities.seed, as_bytes,
                         &identities.digests, as_bytes, &extents, as_bytes, &counts, as_segments, &segments,
                         as_trailer_size, &trailer_size, as_deadline, &connection.deadline_s, &connection.stall_s,
                         as_lane, &lane, as_bytes, &sources) &&
        parts_from_extents(&parts, extents, counts, segments, &identities) &&
        (checksums = new_bytes(counts.size, &checksums_data)) && (trailer = new_bytes(trailer_size, &trailer_data))) {
        struct stream stream = {RECEIVING, &parts, &identities, .checksums = checksums_data};
        const struct connection *writer = connection.fd < 0 ? NULL : &connection;
        lane.agent.deadline_s = connection.deadline_s;
        int error;
        Py_BEGIN_ALLOW_THREADS
        error = lane.buffer ? pull_parts(&lane, sources, writer, &stream) : stream_parts(&connection, &stream);
        if (!error)
            error = receive_bytes(&connection, trailer_data, trailer_size);
        Py_END_ALLOW_THREADS
        result = error ? raise_errno(error) : PyTuple_Pack(2, checksums, trailer);
    }
    parts_free(&parts);
    Py_XDECREF(checksums);
    Py_XDECREF(trailer);
    return result;
}

static PyObject *py_erase(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct bytes extents, segments;
    if (!PyArg_ParseTuple(args, "O&O&:erase", as_bytes, &extents, as_segments, &segments) ||
        !require_extents_inside(extents, segments))
        return NULL;
    Py_BEGIN_ALLOW_THREADS
    for (size_t i = 0; i < extents.size / EXTENT_BYTES; i++) {
        struct iovec piece = extent_piece(extent_at(extents.data, i), segments);
        memset(piece.iov_base, 0, piece.iov_len);
    }
    Py_END_ALLOW_THREADS
    return Py_BuildValue("");
}

static PyObject *py_paths(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    PyObject *names = PyList_New(0);
    for (size_t rank = 0; names && crc32c_path_name(rank); rank++) {
        PyObject *name = PyUnicode_FromString(crc32c_path_name(rank));
        if (!name || PyList_Append(names, name) < 0)
            Py_CLEAR(names);
        Py_XDECREF(name);
    }
    return names;
}

static PyObject *py_use_path(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *name;
    if (!PyArg_ParseTuple(args, "s:use_path", &name))
        return NULL;
    if (!crc32c_use_path(name))
        return PyErr_Format(PyExc_ValueError, "this CPU has no path named '%s': choose one from paths()", name);
    return Py_BuildValue("");
}

static PyMethodDef methods[] = {
    {"crc32c", (PyCFunction)(void (*)(void))py_crc32c, METH_VARARGS | METH_KEYWORDS, NULL},
    {"checksums", py_checksums, METH_VARARGS, NULL},
    {"addresses_of", (PyCFunction)(void (*)(void))py_addresses_of, METH_VARARGS | METH_KEYWORDS, NULL},
    {"exchange", py_exchange, METH_VARARGS, NULL},
    {"read", py_read, METH_VARARGS, NULL},
    {"write", py_write, METH_VARARGS, NULL},
    {"send", py_send, METH_VARARGS, NULL},
    {"receive", py_receive, METH_VARARGS, NULL},
    {"erase", py_erase, METH_VARARGS, NULL},
    {"paths", py_paths, METH_NOARGS, NULL},
    {"use_path", py_use_path, METH_VARARGS, NULL},
    {0},
};

static int add_others(PyObject *module)
{
    PyObject *index = PyType_FromSpec(&index_spec);
    bool failed = PyModule_AddObjectRef(module, "Index", index) || PyModule_AddFunctions(module, digest_methods) ||
                  PyModule_AddFunctions(module, ghost_methods) || PyModule_AddFunctions(module, record_methods) ||
                  PyModule_AddIntMacro(module, STAGED_CHUNK_BYTES);
    Py_XDECREF(index);
    return failed ? -1 : 0;
}

PyMODINIT_FUNC PyInit__native(void)
{
    static PyModuleDef_Slot slots[] = {{Py_mod_exec, add_others}, {0}};
    static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "_native", .m_methods = methods, .m_slots = slots};
    crc32c_prepare();
    gil_prepare();
    return PyModuleDef_Init(&module);
}
