/* What the functions that loop over a call's pages share. _native.pyi describes each, and every one keeps the GIL. */
#pragma once

#include "arguments.h"

extern PyMethodDef digest_methods[], ghost_methods[], record_methods[];
extern PyType_Spec index_spec;

struct digest {
    uint64_t low, high;
};

static inline struct digest digest_at(struct bytes digests, size_t page)
{
    return (struct digest){u64_at(digests.data, 2 * page), u64_at(digests.data, 2 * page + 1)};
}

static inline size_t digest_count(struct bytes digests)
{
    return digests.size / DIGEST_BYTES;
}

static inline bool same_digest(struct digest one, struct digest other)
{
    return one.low == other.low && one.high == other.high;
}

/* How many pages in a row are the same in both, from a page of each. */
static inline size_t shared_pages(struct bytes one, size_t one_at, struct bytes other, size_t other_at)
{
    size_t pages = 0;
    while (one_at + pages < digest_count(one) && other_at + pages < digest_count(other) &&
           same_digest(digest_at(one, one_at + pages), digest_at(other, other_at + pages)))
        pages++;
    return pages;
}

/* Appends an item and gives up the reference to it. If there is none, or that fails, the list is cleared. */
static inline void append_new(PyObject **list, PyObject *item)
{
    if (!item || PyList_Append(*list, item) < 0)
        Py_CLEAR(*list);
    Py_XDECREF(item);
}
