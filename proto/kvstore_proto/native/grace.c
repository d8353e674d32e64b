#include "grace.h"

#include "connection.h"

static _Thread_local struct grace {
    double until_s;
    void (*give_up)(void *lock);
    void *lock;
} grace;

void grace_begin(double until_s, void (*give_up)(void *lock), void *lock)
{
    grace = (struct grace){until_s, give_up, lock};
}

void grace_end(void)
{
    grace.give_up = NULL;
}

double grace_left_s(void)
{
    if (!grace.give_up)
        return 0;
    double left_s = grace.until_s - monotonic_s();
    if (left_s > 0)
        return left_s;
    grace.give_up(grace.lock);
    grace_end();
    return 0;
}
