"""Which node holds which part of which page, and why a page is missing. Only the core uses it."""
