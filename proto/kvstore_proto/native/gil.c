/* A busy Python thread keeps the GIL for 5 ms once it has it, which is several times what a small call takes. So beside
 * such a thread, a small call keeps the GIL for up to MOST_KEPT_S. With none, it lets the caller's other threads run. */
#include "gil.h"

#include "grace.h"

#define MOST_KEPT_S 0.001
#define SLOW_RETURN_S 0.002
/* After this long a call gives the GIL up again, to see whether the other thread is still busy. */
#define CONTENDED_FOR_S 0.5

static double contended_until_s; /* guarded by the GIL */

static void release(void *gil)
{
    ((struct gil *)gil)->released = PyEval_SaveThread();
}

void gil_leave(struct gil *gil, bool may_be_short)
{
    double now_s = monotonic_s();
    gil->released = NULL;
    if (may_be_short && now_s < contended_until_s)
        grace_begin(now_s + MOST_KEPT_S, release, gil);
    else
        release(gil);
}

void gil_return(struct gil *gil)
{
    grace_end();
    if (gil->released) {
        double asked_s = monotonic_s();
        PyEval_RestoreThread(gil->released);
        double now_s = monotonic_s();
        /* A wait while calls keep the GIL may be for one of those calls, so it proves nothing. */
        if (now_s - asked_s > SLOW_RETURN_S && asked_s > contended_until_s)
            contended_until_s = now_s + CONTENDED_FOR_S;
    }
}
