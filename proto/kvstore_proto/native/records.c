/* Turns a list of records into columns and back, for a node's table. Python would take a step for each part. */
#include "digests.h"

static PyObject *py_join_slices(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *sequence, *joined = NULL;
    Py_ssize_t start, stop = PY_SSIZE_T_MAX;
    if (!PyArg_ParseTuple(args, "On|n:join_slices", &sequence, &start, &stop))
        return NULL;
    if (start < 0 || stop < start)
        return PyErr_Format(PyExc_ValueError, "%zd to %zd is no slice", start, stop);
    PyObject *records = PySequence_Tuple(sequence);
    /* The first pass only measures. */
    for (int pass = 0; records && pass < 2 && !PyErr_Occurred(); pass++) {
        char *target = pass ? PyBytes_AsString(joined) : NULL;
        size_t size = 0;
        struct bytes record;
        for (Py_ssize_t at = 0; at < PyTuple_Size(records) && as_bytes(PyTuple_GetItem(records, at), &record); at++) {
            size_t first = smaller(start, record.size), length = smaller(stop, record.size) - first;
            if (target)
                memcpy(target + size, record.data + first, length);
            size += length;
        }
        if (!pass && !PyErr_Occurred())
            joined = PyBytes_FromStringAndSize(NULL, size);
    }
    Py_XDECREF(records);
    return joined;
}

static bool field_of(PyObject *column, Py_ssize_t row, Py_ssize_t rows, struct bytes *field)
{
    if (PyList_Check(column)) {
        PyObject *item = PyList_GetItem(column, row);
        return item && as_bytes(item, field);
    }
    if (!as_bytes(column, field) || !require_size("a column", *field, rows, field->size / rows))
        return false;
    *field = (struct bytes){field->data + field->size / rows * row, field->size / rows};
    return true;
}

static PyObject *record_of(PyObject *columns, Py_ssize_t row, Py_ssize_t rows)
{
    struct bytes fields[8];
    size_t count = PyTuple_Size(columns), size = 0;
    if (count > sizeof fields / sizeof *fields)
        return PyErr_Format(PyExc_ValueError, "%zu columns are too many", count);
    for (size_t at = 0; at < count; size += fields[at++].size)
        if (!field_of(PyTuple_GetItem(columns, at), row, rows, &fields[at]))
            return NULL;
    PyObject *record = PyBytes_FromStringAndSize(NULL, size);
    char *target = record ? PyBytes_AsString(record) : NULL;
    for (size_t at = 0; target && at < count; target += fields[at++].size)
        memcpy(target, fields[at].data, fields[at].size);
    return record;
}

static PyObject *py_interleave(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *columns;
    Py_ssize_t rows;
    if (!PyArg_ParseTuple(args, "nO!:interleave", &rows, &PyTuple_Type, &columns))
        return NULL;
    PyObject *list = PyList_New(0);
    for (Py_ssize_t row = 0; list && row < rows; row++)
        append_new(&list, record_of(columns, row, rows));
    return list;
}

PyMethodDef record_methods[] = {
    {"join_slices", py_join_slices, METH_VARARGS, NULL},
    {"interleave", py_interleave, METH_VARARGS, NULL},
    {0},
};
