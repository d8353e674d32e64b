/* The loops over a call's pages that would take Python a step for each. */
#include "digests.h"

static PyObject *py_split_digests(PyObject *Py_UNUSED(module), PyObject *object)
{
    struct bytes digests;
    if (!as_digests(object, &digests))
        return NULL;
    PyObject *list = PyList_New(digest_count(digests));
    for (size_t page = 0; list && page < digest_count(digests); page++) {
        PyObject *digest = PyBytes_FromStringAndSize((const char *)digests.data + page * DIGEST_BYTES, DIGEST_BYTES);
        if (!digest || PyList_SetItem(list, page, digest) < 0)
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *py_chains(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct bytes digests, parents;
    if (!PyArg_ParseTuple(args, "O&O&:chains", as_digests, &digests, as_bytes, &parents) ||
        !require_size("parents", parents, digest_count(digests), DIGEST_BYTES))
        return NULL;
    PyObject *list = PyList_New(0);
    for (size_t start = 0, stop; list && start < digest_count(digests); start = stop) {
        stop = start + 1 + shared_pages(digests, start, parents, start + 1);
        append_new(&list, Py_BuildValue("nn", start, stop));
    }
    return list;
}

static PyObject *py_sample_digests(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct bytes digests;
    unsigned long long salt, below;
    if (!PyArg_ParseTuple(args, "O&KK:sample_digests", as_digests, &digests, &salt, &below))
        return NULL;
    PyObject *list = PyList_New(0);
    for (size_t page = 0; list && page < digest_count(digests); page++) {
        uint64_t key = digest_at(digests, page).high ^ salt;
        if (key < below)
            append_new(&list, PyLong_FromUnsignedLongLong(key));
    }
    return list;
}

static PyObject *py_holder_ranges(PyObject *Py_UNUSED(module), PyObject *object)
{
    struct bytes holders;
    if (!as_bytes(object, &holders))
        return NULL;
    size_t pages = holders.size / sizeof(uint16_t);
    PyObject *list = PyList_New(0);
    for (size_t start = 0, stop = 0; list && start < pages; start = stop) {
        while (stop < pages && u16_at(holders.data, stop) == u16_at(holders.data, start))
            stop++;
        append_new(&list, Py_BuildValue("inn", u16_at(holders.data, start), start, stop));
    }
    return list;
}

static PyObject *py_measure_sizes(PyObject *Py_UNUSED(module), PyObject *object)
{
    struct bytes sizes;
    if (!as_bytes(object, &sizes))
        return NULL;
    unsigned long long total = 0;
    uint32_t least = UINT32_MAX, most = 0;
    for (size_t page = 0; page < sizes.size / sizeof(uint32_t); page++) {
        uint32_t size = u32_at(sizes.data, page);
        total += size;
        least = size < least ? size : least;
        most = size > most ? size : most;
    }
    return Py_BuildValue("KII", total, least, most);
}

static PyObject *py_piece_addresses(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct bytes pages, firsts, strides;
    if (!PyArg_ParseTuple(args, "O&O&O&:piece_addresses", as_bytes, &pages, as_bytes, &firsts, as_bytes, &strides))
        return NULL;
    size_t count = pages.size / sizeof(uint64_t), pieces = firsts.size / sizeof(uint64_t);
    if (!require_size("strides", strides, pieces, sizeof(uint64_t)))
        return NULL;
    PyObject *addresses = PyBytes_FromStringAndSize(NULL, count * pieces * sizeof(uint64_t));
    uint64_t *next = addresses ? (uint64_t *)PyBytes_AsString(addresses) : NULL;
    for (size_t page = 0; next && page < count; page++)
        for (size_t piece = 0; piece < pieces; piece++)
            *next++ = u64_at(firsts.data, piece) + u64_at(pages.data, page) * u64_at(strides.data, piece);
    return addresses;
}

PyMethodDef digest_methods[] = {
    {"split_digests", py_split_digests, METH_O, NULL},
    {"chains", py_chains, METH_VARARGS, NULL},
    {"sample_digests", py_sample_digests, METH_VARARGS, NULL},
    {"holder_ranges", py_holder_ranges, METH_O, NULL},
    {"measure_sizes", py_measure_sizes, METH_O, NULL},
    {"piece_addresses", py_piece_addresses, METH_VARARGS, NULL},
    {0},
};
