/* Gives the GIL up for a call, unless the call is short and taking the GIL back has lately been slow. */
#pragma once

#include "arguments.h"

struct gil {
    PyThreadState *released; /* NULL while the GIL is kept */
};

/* No Python object may be touched between the two. */
void gil_leave(struct gil *gil, bool may_be_short);
void gil_return(struct gil *gil);
