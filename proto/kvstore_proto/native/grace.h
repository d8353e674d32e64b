/* A thread may keep a lock for a short while into a call, and give it up only if the call outlasts that grace.
 *
 * The lock is Python's, which these files know nothing of. Whatever waits or loops asks `grace_left_s` first. */
#pragma once

void grace_begin(double until_s, void (*give_up)(void *lock), void *lock);
void grace_end(void);

/* For how long this thread may still block, or 0 if it keeps no lock. Once the grace is over, this gives the lock up. */
double grace_left_s(void);
