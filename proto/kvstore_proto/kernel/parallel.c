#include "parallel.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>

/* Small enough that the C library keeps the stacks of a call for the next one. */
#define STACK_BYTES (512 * 1024)

struct work {
    void (*task)(void *context, size_t index);
    void *context;
    size_t count;
    atomic_size_t next;
};

static void *take_tasks(void *shared)
{
    struct work *work = shared;
    for (size_t index; (index = atomic_fetch_add(&work->next, 1)) < work->count;)
        work->task(work->context, index);
    return NULL;
}

static size_t start_threads(pthread_t *threads, size_t wanted, struct work *work)
{
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes))
        return 0;
    pthread_attr_setstacksize(&attributes, STACK_BYTES);

    /* The threads inherit this mask, so the host program's signals go to its own threads. Faults stay deliverable,
     * or a bad address would end the process without faulthandler's report. */
    sigset_t blocked, previous;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_BLOCK, &blocked, &previous);
    size_t started = 0;
    while (started < wanted && pthread_create(&threads[started], &attributes, take_tasks, work) == 0)
        started++;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pthread_attr_destroy(&attributes);
    return started;
}

void parallel_for(size_t count, size_t threads, void (*task)(void *context, size_t index), void *context)
{
    struct work work = {task, context, count, 0};
    if (threads > count)
        threads = count;
    pthread_t *extra = threads > 1 ? calloc(threads - 1, sizeof *extra) : NULL;
    size_t started = extra ? start_threads(extra, threads - 1, &work) : 0;
    take_tasks(&work);
    while (started)
        pthread_join(extra[--started], NULL);
    free(extra);
}
