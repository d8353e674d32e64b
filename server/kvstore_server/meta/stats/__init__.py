"""Counters and estimates, kept from the core's events alone. Nothing here affects a decision."""
