"""What the commands know of SGLang: its HTTP routes, and how it names pages."""
