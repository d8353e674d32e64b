/* A thread may keep a lock for a short while within a call, and give it up only if the call outlasts that grace.
 *
 * The lock is Python's, which these files know nothing of. Whatever waits or loops asks `grace_left_s` first. */
#pragma once

#include <stdbool.h>

struct lock {
    void (*give_up)(struct lock *lock), (*take)(struct lock *lock);
    bool is_held;
    double kept_until_s;
    double lead_s; /* how long before the call's end to ask for the lock again; 0 for no earlier than the end */
};

/* Sets this thread's lock for a call, or with NULL ends that. A grace begins if the lock is held. */
void grace_watch(struct lock *lock);

/* For how long this thread may still block, or 0 if it keeps no lock. Once the grace is over, this gives the lock up. */
double grace_left_s(void);

/* Other threads will end the call in that time. If the lock takes as long to come, waits for it and begins a grace. */
void grace_take_if_due(double ends_in_s);
