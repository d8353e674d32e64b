/* The memory of removed pages: a set-associative table and Bloom filters. The service's ghosts.py owns their bytes. */
#include "digests.h"

#define WAYS 8
#define BUCKET_BYTES (WAYS * sizeof(uint64_t))
#define NOTE_BITS 32 /* An entry has a page's fingerprint above them. */

struct memory {
    uint8_t *data;
    size_t size;
};

static int as_memory(PyObject *object, void *memory)
{
    void *data;
    Py_ssize_t size;
    if (PyObject_AsWriteBuffer(object, &data, &size) < 0)
        return false;
    if ((size_t)size < BUCKET_BYTES) {
        PyErr_Format(PyExc_ValueError, "a table or a filter must have %zu bytes or more", BUCKET_BYTES);
        return false;
    }
    *(struct memory *)memory = (struct memory){data, size};
    return true;
}

static struct digest salted(struct bytes digests, size_t page, uint64_t salt)
{
    struct digest digest = digest_at(digests, page);
    return (struct digest){digest.low ^ salt, digest.high ^ salt};
}

/* Its entries run from the newest to the oldest. */
static uint8_t *bucket_of(struct memory table, struct digest key)
{
    return table.data + key.low % (table.size / BUCKET_BYTES) * BUCKET_BYTES;
}

static uint8_t *byte_of(struct memory filter, uint64_t half)
{
    return filter.data + half / 8 % filter.size;
}

static uint8_t bit_of(uint64_t half)
{
    return 1 << half % 8;
}

static PyObject *py_add_ghosts(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct memory table, filter;
    struct bytes digests;
    unsigned long long salt;
    unsigned int note;
    if (!PyArg_ParseTuple(args, "O&O&O&KI:add_ghosts", as_memory, &table, as_memory, &filter, as_digests, &digests,
                          &salt, &note))
        return NULL;
    for (size_t page = 0; page < digest_count(digests); page++) {
        struct digest key = salted(digests, page, salt);
        uint64_t entry = key.high >> NOTE_BITS << NOTE_BITS | note;
        uint8_t *bucket = bucket_of(table, key);
        memmove(bucket + sizeof entry, bucket, BUCKET_BYTES - sizeof entry);
        memcpy(bucket, &entry, sizeof entry);
        *byte_of(filter, key.low) |= bit_of(key.low);
        *byte_of(filter, key.high) |= bit_of(key.high);
    }
    return Py_BuildValue("");
}

static bool parse_search(PyObject *args, struct memory *memory, struct digest *key)
{
    struct bytes digest;
    unsigned long long salt;
    if (!PyArg_ParseTuple(args, "O&O&K", as_memory, memory, as_bytes, &digest, &salt) ||
        !require_size("digest", digest, 1, DIGEST_BYTES))
        return false;
    *key = salted(digest, 0, salt);
    return true;
}

static PyObject *py_find_ghost(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct memory table;
    struct digest key;
    if (!parse_search(args, &table, &key))
        return NULL;
    for (size_t way = 0; way < WAYS; way++) {
        uint64_t entry = u64_at(bucket_of(table, key), way);
        if (entry && entry >> NOTE_BITS == key.high >> NOTE_BITS)
            return PyLong_FromUnsignedLong((uint32_t)entry);
    }
    return Py_BuildValue("");
}

static PyObject *py_is_in_filter(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct memory filter;
    struct digest key;
    if (!parse_search(args, &filter, &key))
        return NULL;
    return PyBool_FromLong(*byte_of(filter, key.low) & bit_of(key.low) && *byte_of(filter, key.high) & bit_of(key.high));
}

PyMethodDef ghost_methods[] = {
    {"add_ghosts", py_add_ghosts, METH_VARARGS, NULL},
    {"find_ghost", py_find_ghost, METH_VARARGS, NULL},
    {"is_in_filter", py_is_in_filter, METH_VARARGS, NULL},
    {0},
};
