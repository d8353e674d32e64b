/* Gives the GIL up for a call, in the way that costs least beside the process's other threads. */
#pragma once

#include "arguments.h"
#include "grace.h"

enum length {
    SHORT,   /* It may end within a millisecond. */
    COPYING, /* It ends as one `parallel_for` of copies does. */
    UNKNOWN,
};

struct gil {
    struct lock lock;
    PyThreadState *released;
};

void gil_prepare(void);

/* No Python object may be touched between the two. */
void gil_leave(struct gil *gil, enum length length);
void gil_return(struct gil *gil);
