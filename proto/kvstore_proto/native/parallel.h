/* Threads that live for one call, so that none is left to touch the caller's memory or to be lost in a fork. */
#pragma once

#include <stddef.h>

/* Calls task(context, i) for each i below `count` on `threads` threads, the caller's among them, and joins them.
 * If the system refuses some threads, the rest do their share. */
void parallel_for(size_t count, size_t threads, void (*task)(void *context, size_t index), void *context);
