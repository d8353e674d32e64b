/* Linux may queue a new thread behind its creator while another CPU is idle, or behind a busy thread elsewhere, and a
 * short batch is over long before the load balancer steps in. So a worker is made to start on another CPU, and is
 * called back to the creator's if it has not started when the work is done. Once started it moves freely. */
#define _GNU_SOURCE
#include "parallel.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <time.h>

#include "connection.h"
#include "grace.h"
#include "packed.h"

/* Small enough that the C library keeps the stacks of a call for the next one. */
#define STACK_BYTES (512 * 1024)

struct work {
    void (*task)(void *context, size_t index);
    void *context;
    size_t count;
    atomic_size_t next;
    struct worker *workers;
    size_t created;
    bool steered;
    cpu_set_t allowed_cpus;
    pthread_mutex_t starting;
};

struct worker {
    struct work *work;
    pthread_t thread;
    bool started; /* guarded by work->starting */
};

static void take_tasks(struct work *work)
{
    for (size_t index; (index = atomic_fetch_add(&work->next, 1)) < work->count;)
        work->task(work->context, index);
}

/* The caller's share. Once the workers could finish in the time that its lock takes to come, it waits for that. */
static void lead_tasks(struct work *work)
{
    size_t workers = work->created;
    double started_s = monotonic_s();
    for (size_t index; (index = atomic_fetch_add(&work->next, 1)) < work->count;) {
        grace_left_s();
        work->task(work->context, index);
        size_t begun = work->next;
        if (workers && begun < work->count)
            grace_take_if_due((monotonic_s() - started_s) / begun * (work->count - begun) * (workers + 1) / workers);
    }
}

static void *run_worker(void *argument)
{
    struct worker *worker = argument;
    struct work *work = worker->work;
    pthread_mutex_lock(&work->starting);
    worker->started = true;
    pthread_mutex_unlock(&work->starting);
    if (work->steered)
        sched_setaffinity(0, sizeof work->allowed_cpus, &work->allowed_cpus);
    take_tasks(work);
    return NULL;
}

static bool steer_away(pthread_attr_t *attributes, cpu_set_t *allowed)
{
    int own_cpu = sched_getcpu();
    if (own_cpu < 0 || sched_getaffinity(0, sizeof *allowed, allowed) != 0)
        return false;
    cpu_set_t others = *allowed;
    CPU_CLR(own_cpu, &others);
    return CPU_COUNT(&others) && pthread_attr_setaffinity_np(attributes, sizeof others, &others) == 0;
}

static size_t create_workers(struct worker *workers, size_t wanted, struct work *work)
{
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes))
        return 0;
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    work->steered = steer_away(&attributes, &work->allowed_cpus);

    /* The workers inherit this mask, so the host program's signals go to its own threads. Faults stay deliverable,
     * or a bad address would end the process without faulthandler's report. */
    sigset_t blocked, previous;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_BLOCK, &blocked, &previous);
    size_t created = 0;
    for (; created < wanted; created++) {
        struct worker *worker = &workers[created];
        worker->work = work;
        /* The second try is for a sandbox that forbids the steering. */
        if (pthread_create(&worker->thread, &attributes, run_worker, worker) &&
            pthread_create(&worker->thread, NULL, run_worker, worker))
            break;
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pthread_attr_destroy(&attributes);
    return created;
}

static void recall_unstarted_workers(struct work *work)
{
    cpu_set_t here;
    CPU_ZERO(&here);
    CPU_SET(sched_getcpu(), &here);
    /* Without the lock a worker could start and exit after the check. Its thread id would then be 0, which names the
     * caller, and the caller would stay pinned. */
    pthread_mutex_lock(&work->starting);
    for (size_t i = 0; i < work->created; i++)
        if (!work->workers[i].started)
            pthread_setaffinity_np(work->workers[i].thread, sizeof here, &here);
    pthread_mutex_unlock(&work->starting);
}

static void join(pthread_t thread)
{
    for (double grace_s; (grace_s = grace_left_s());) {
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        long long nanoseconds = until.tv_nsec + grace_s * 1e9;
        until = (struct timespec){until.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
        if (pthread_timedjoin_np(thread, NULL, &until) == 0)
            return;
    }
    pthread_join(thread, NULL);
}

static void finish(void *argument)
{
    struct work *work = argument;
    if (work->steered)
        recall_unstarted_workers(work);
    for (size_t i = 0; i < work->created; i++)
        join(work->workers[i].thread);
    free(work->workers);
}

void parallel_for(size_t count, size_t threads, void (*task)(void *context, size_t index), void *context)
{
    struct work work = {.task = task, .context = context, .count = count, .starting = PTHREAD_MUTEX_INITIALIZER};
    size_t wanted = count && threads ? smaller(threads, count) - 1 : 0;
    work.workers = wanted ? calloc(wanted, sizeof *work.workers) : NULL;
    work.created = work.workers ? create_workers(work.workers, wanted, &work) : 0;
    /* As Python exits, it ends a thread that asks for the GIL. The workers use that thread's stack. */
    pthread_cleanup_push(finish, &work);
    lead_tasks(&work);
    pthread_cleanup_pop(true);
}
