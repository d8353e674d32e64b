"""What the commands know of vLLM: its HTTP routes, and how it names pages."""
