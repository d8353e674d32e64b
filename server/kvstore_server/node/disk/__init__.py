"""The real drives under the core's disk tier."""
