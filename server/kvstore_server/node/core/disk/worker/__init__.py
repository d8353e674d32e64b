"""The task that changes one drive's files. It starts in worker.py."""
