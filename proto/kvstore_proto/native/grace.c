#include "grace.h"

#include "connection.h"

#define GRACE_S 0.001

static _Thread_local struct lock *watched;

void grace_watch(struct lock *lock)
{
    if ((watched = lock))
        lock->kept_until_s = monotonic_s() + GRACE_S;
}

double grace_left_s(void)
{
    if (!watched || !watched->is_held)
        return 0;
    double left_s = watched->kept_until_s - monotonic_s();
    if (left_s > 0)
        return left_s;
    watched->give_up(watched);
    return 0;
}

void grace_take_if_due(double ends_in_s)
{
    if (watched && !watched->is_held && ends_in_s < watched->lead_s) {
        watched->lead_s = 0;
        watched->take(watched);
        grace_watch(watched);
    }
}
