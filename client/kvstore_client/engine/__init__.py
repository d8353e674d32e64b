"""What the adapter for any inference engine can reuse. Nothing here imports an engine, or torch."""
