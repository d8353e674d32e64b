"""Holds a host's donation while its node restarts. It never reads a page or the table, and has no network port."""
