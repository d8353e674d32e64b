/* A busy Python thread keeps the GIL for 5 ms once it has it, which is several times what a small call takes. So beside
 * such a thread, a short call keeps the GIL for its grace, and a long one asks for it while its workers are finishing.
 * With no such thread, or while another call is under way, a call just lets the other threads run: calls that all kept
 * the GIL would be busy threads to each other. */
#include "gil.h"

#include <pthread.h>

#define SLOW_RETURN_S 0.002
/* It is under Python's switch interval, since getting the GIL too early means giving it up again. */
#define LEAD_S 0.004
/* After this long a call gives the GIL up as usual, to see whether the other thread is still busy. */
#define CONTENDED_FOR_S 0.5

/* The GIL guards both. */
static double contended_until_s;
static size_t calls_under_way;

static void forget_calls(void)
{
    calls_under_way = 0;
}

void gil_prepare(void)
{
    pthread_atfork(NULL, NULL, forget_calls);
}

static void give_up(struct lock *lock)
{
    ((struct gil *)lock)->released = PyEval_SaveThread();
    lock->is_held = false;
}

static void take(struct lock *lock)
{
    double asked_s = monotonic_s();
    PyEval_RestoreThread(((struct gil *)lock)->released);
    lock->is_held = true;
    double now_s = monotonic_s();
    /* A wait while calls keep the GIL may be for one of those calls, so it proves nothing. */
    if (now_s - asked_s > SLOW_RETURN_S && asked_s > contended_until_s)
        contended_until_s = now_s + CONTENDED_FOR_S;
}

void gil_leave(struct gil *gil, enum length length)
{
    bool is_contended = !calls_under_way++ && monotonic_s() < contended_until_s;
    gil->lock = (struct lock){give_up, take, true, .lead_s = is_contended && length == COPYING ? LEAD_S : 0};
    if (!is_contended || length != SHORT)
        give_up(&gil->lock);
    grace_watch(&gil->lock);
}

void gil_return(struct gil *gil)
{
    grace_watch(NULL);
    if (!gil->lock.is_held)
        take(&gil->lock);
    calls_under_way--;
}
