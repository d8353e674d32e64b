"""What several commands share: options, text, and calls to the service."""
