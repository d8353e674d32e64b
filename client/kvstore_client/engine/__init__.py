"""What the adapter for any inference engine needs. It imports no engine."""
