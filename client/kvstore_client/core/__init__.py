"""The client's decisions: what to ask, whom to trust and when to retry.

It is handed a clock, and has no socket or thread. It yields the I/O that it wants as effects (effects.py).
"""
