/* The directory's index from a page's digest to its span: hash tables with linear probing, and with the deletion that
 * leaves no tombstones (Knuth, TAOCP 6.4, algorithm R). A page takes about 35 bytes, and in a dict about 100. */
#include "digests.h"

#include <sys/mman.h>

/* Each shard grows and shrinks alone, so that the service never stops to move the whole index. */
#define SHARDS 256
#define MOST_LOAD 0.8
#define LEAST_LOAD 0.4
/* A walk asks for the memory of this many pages ahead, since each is a miss in the CPU's caches. */
#define AHEAD 8
/* A shard this large is mapped by itself. In the heap, those that it has outgrown would leave half as much again. */
#define MIN_MAPPED_BYTES (64 * 1024)

struct entry {
    struct digest digest;
    PyObject *span; /* NULL where the place is free. Each entry owns a reference. */
};

struct shard {
    struct entry *entries;
    uint32_t size, count; /* Once it has entries, at least one is free. */
};

struct index {
    PyObject_HEAD
    PyObject *attribute; /* the name "digests" */
    struct shard shards[SHARDS];
};

/* The index's address is the seed, so that nobody can choose prompts whose pages pile up in one place. */
static uint64_t hash_of(const struct index *index, struct digest digest)
{
    uint64_t hash = (digest.low ^ (uintptr_t)index) * 0x9E3779B97F4A7C15;
    hash = (hash ^ hash >> 32 ^ digest.high) * 0xD6E8FEB86659FD93;
    return hash ^ hash >> 32;
}

static struct shard *shard_of(struct index *index, uint64_t hash)
{
    return &index->shards[hash % SHARDS];
}

static size_t home_of(const struct shard *shard, uint64_t hash)
{
    return (hash >> 32) * shard->size >> 32;
}

static size_t after(const struct shard *shard, size_t place)
{
    return place + 1 == shard->size ? 0 : place + 1;
}

/* The digest's entry, or the free one where it would go. */
static struct entry *probe(const struct shard *shard, uint64_t hash, struct digest digest)
{
    size_t place = home_of(shard, hash);
    while (shard->entries[place].span && !same_digest(shard->entries[place].digest, digest))
        place = after(shard, place);
    return &shard->entries[place];
}

static PyObject *span_of(struct index *index, struct digest digest)
{
    uint64_t hash = hash_of(index, digest);
    struct shard *shard = shard_of(index, hash);
    return shard->size ? probe(shard, hash, digest)->span : NULL;
}

/* The digest at a page of a walk that began at page `first`. */
static struct digest walk_to(struct index *index, struct bytes digests, size_t first, size_t page)
{
    size_t stop = smaller(page + AHEAD + 1, digest_count(digests));
    for (size_t ahead = page == first ? page : page + AHEAD; ahead < stop; ahead++) {
        uint64_t hash = hash_of(index, digest_at(digests, ahead));
        struct shard *shard = shard_of(index, hash);
        if (shard->size) {
            __builtin_prefetch(&shard->entries[home_of(shard, hash)]);
            __builtin_prefetch(&shard->entries[smaller(home_of(shard, hash) + 3, shard->size)]);
        }
    }
    return digest_at(digests, page);
}

static struct entry *allocate(size_t count)
{
    if (count * sizeof(struct entry) < MIN_MAPPED_BYTES)
        return calloc(count, sizeof(struct entry));
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE;
    void *entries = mmap(NULL, count * sizeof(struct entry), PROT_READ | PROT_WRITE, flags, -1, 0);
    return entries == MAP_FAILED ? NULL : entries;
}

static void deallocate(struct shard shard)
{
    if (shard.size * sizeof(struct entry) < MIN_MAPPED_BYTES)
        free(shard.entries);
    else
        munmap(shard.entries, shard.size * sizeof(struct entry));
}

/* Shards fill evenly. Each takes a different share of spare room, or they would all grow in the same step. */
static bool resize(struct index *index, struct shard *shard)
{
    double room = 1.5 + 0.4 * (shard - index->shards) / SHARDS;
    struct shard new = {.size = shard->count * room + 2, .count = shard->count};
    if (!(new.entries = allocate(new.size)))
        return false;
    for (size_t place = 0; place < shard->size; place++) {
        struct entry *entry = &shard->entries[place];
        if (entry->span)
            *probe(&new, hash_of(index, entry->digest), entry->digest) = *entry;
    }
    deallocate(*shard);
    *shard = new;
    return true;
}

/* The digest's entry, which is free if it is new. The caller must then fill it. NULL if there is no memory. */
static struct entry *enter(struct index *index, struct digest digest)
{
    uint64_t hash = hash_of(index, digest);
    struct shard *shard = shard_of(index, hash);
    if (shard->count + 1 > MOST_LOAD * shard->size && !resize(index, shard))
        return NULL;
    struct entry *entry = probe(shard, hash, digest);
    entry->digest = digest;
    shard->count += !entry->span;
    return entry;
}

/* Returns the reference that the entry owned, or NULL if there was none. */
static PyObject *take_out(struct index *index, struct digest digest)
{
    uint64_t hash = hash_of(index, digest);
    struct shard *shard = shard_of(index, hash);
    struct entry *entries = shard->entries, *entry = shard->size ? probe(shard, hash, digest) : NULL;
    PyObject *span = entry ? entry->span : NULL;
    if (!span)
        return NULL;
    size_t hole = entry - entries;
    for (size_t place = after(shard, hole); entries[place].span; place = after(shard, place)) {
        size_t home = home_of(shard, hash_of(index, entries[place].digest));
        bool needs_the_hole = hole < place ? home <= hole || home > place : home <= hole && home > place;
        if (needs_the_hole) {
            entries[hole] = entries[place];
            hole = place;
        }
    }
    entries[hole].span = NULL;
    if (--shard->count + 2 < LEAST_LOAD * shard->size)
        resize(index, shard); /* With no memory to spare, it keeps its size. */
    return span;
}

static PyObject *py_get(PyObject *self, PyObject *object)
{
    struct bytes digest;
    if (!as_bytes(object, &digest))
        return NULL;
    PyObject *span = digest.size == DIGEST_BYTES ? span_of((struct index *)self, digest_at(digest, 0)) : NULL;
    return Py_NewRef(span ? span : Py_None);
}

static PyObject *point(struct index *index, PyObject *args, bool replaces)
{
    struct bytes digests;
    PyObject *span;
    if (!PyArg_ParseTuple(args, "O&O", as_digests, &digests, &span))
        return NULL;
    size_t page = 0;
    for (; page < digest_count(digests); page++) {
        struct entry *entry = enter(index, walk_to(index, digests, 0, page));
        if (!entry)
            return PyErr_NoMemory();
        PyObject *former = entry->span;
        if (former && !replaces)
            break;
        entry->span = Py_NewRef(span);
        Py_XDECREF(former);
    }
    return PyLong_FromSize_t(page);
}

static PyObject *py_add(PyObject *self, PyObject *args)
{
    return point((struct index *)self, args, false);
}

static PyObject *py_move(PyObject *self, PyObject *args)
{
    return point((struct index *)self, args, true);
}

static PyObject *py_remove(PyObject *self, PyObject *object)
{
    struct index *index = (struct index *)self;
    struct bytes digests;
    if (!as_digests(object, &digests))
        return NULL;
    for (size_t page = 0; page < digest_count(digests); page++) {
        PyObject *span = take_out(index, walk_to(index, digests, 0, page));
        if (!span)
            return PyErr_Format(PyExc_KeyError, "page %zu is not in the index", page);
        Py_DECREF(span);
    }
    return Py_BuildValue("");
}

/* The match that begins at page `*at`, which is then moved past it. */
static PyObject *next_match(struct index *index, struct bytes digests, size_t *at)
{
    size_t start = *at, offset = 0;
    PyObject *span = Py_XNewRef(span_of(index, digest_at(digests, start))), *match = NULL;
    if (!span) {
        while (++*at < digest_count(digests) && !span_of(index, walk_to(index, digests, start + 1, *at)))
            continue;
        return Py_BuildValue("Oinn", Py_None, 0, start, *at - start);
    }
    struct bytes held;
    PyObject *its_digests = PyObject_GetAttr(span, index->attribute);
    if (its_digests && as_digests(its_digests, &held)) {
        while (offset < digest_count(held) && !same_digest(digest_at(held, offset), digest_at(digests, start)))
            offset++;
        *at += shared_pages(held, offset, digests, start);
        match = *at > start ? Py_BuildValue("Onnn", span, offset, start, *at - start)
                            : PyErr_Format(PyExc_KeyError, "page %zu is not in its span", start);
    }
    Py_XDECREF(its_digests);
    Py_DECREF(span);
    return match;
}

static PyObject *py_matches(PyObject *self, PyObject *args)
{
    struct bytes digests;
    Py_ssize_t start = 0, most = PY_SSIZE_T_MAX;
    if (!PyArg_ParseTuple(args, "O&|nn:matches", as_digests, &digests, &start, &most))
        return NULL;
    PyObject *list = PyList_New(0);
    for (size_t at = start; list && at < digest_count(digests) && most-- > 0;)
        append_new(&list, next_match((struct index *)self, digests, &at));
    return list;
}

static Py_ssize_t index_length(PyObject *self)
{
    size_t count = 0;
    for (size_t number = 0; number < SHARDS; number++)
        count += ((struct index *)self)->shards[number].count;
    return count;
}

static PyObject *py_sizeof(PyObject *self, PyObject *Py_UNUSED(args))
{
    size_t size_bytes = sizeof(struct index);
    for (size_t number = 0; number < SHARDS; number++)
        size_bytes += ((struct index *)self)->shards[number].size * sizeof(struct entry);
    return PyLong_FromSize_t(size_bytes);
}

static int index_traverse(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(self));
    for (size_t number = 0; number < SHARDS; number++) {
        const struct shard *shard = &((struct index *)self)->shards[number];
        for (size_t place = 0; place < shard->size; place++)
            Py_VISIT(shard->entries[place].span);
    }
    return 0;
}

static int index_clear(PyObject *self)
{
    for (size_t number = 0; number < SHARDS; number++) {
        struct shard *shard = &((struct index *)self)->shards[number], former = *shard;
        *shard = (struct shard){0};
        for (size_t place = 0; place < former.size; place++)
            Py_XDECREF(former.entries[place].span);
        deallocate(former);
    }
    return 0;
}

static void index_dealloc(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    index_clear(self);
    Py_XDECREF(((struct index *)self)->attribute);
    PyObject_GC_Del(self);
    Py_DECREF(type);
}

static PyObject *index_new(PyTypeObject *type, PyObject *Py_UNUSED(args), PyObject *Py_UNUSED(keywords))
{
    PyObject *self = PyType_GenericAlloc(type, 0);
    if (self && !(((struct index *)self)->attribute = PyUnicode_InternFromString("digests")))
        Py_CLEAR(self);
    return self;
}

static PyMethodDef methods[] = {
    {"get", py_get, METH_O, NULL},
    {"add", py_add, METH_VARARGS, NULL},
    {"move", py_move, METH_VARARGS, NULL},
    {"remove", py_remove, METH_O, NULL},
    {"matches", py_matches, METH_VARARGS, NULL},
    {"__sizeof__", py_sizeof, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, index_new},
    {Py_tp_dealloc, index_dealloc},
    {Py_tp_traverse, index_traverse},
    {Py_tp_clear, index_clear},
    {Py_tp_methods, methods},
    {Py_mp_length, index_length},
    {0},
};

PyType_Spec index_spec = {
    .name = "kvstore_proto.native.Index",
    .basicsize = sizeof(struct index),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .slots = slots,
};
