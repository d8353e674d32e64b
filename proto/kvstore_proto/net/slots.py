"""Heartbeats and clients' reports are sent in slots of the wall clock, so that they reach the service together.

Waking an idle service costs more than the message that wakes it. Hosts whose clocks differ lose only that saving.
"""

SLOT_S = 0.05


def into_slot(pause_s: float, unix_time_s: float) -> float:
    """The nearest pause that ends as a slot begins."""
    return round((unix_time_s + pause_s) / SLOT_S) * SLOT_S - unix_time_s
