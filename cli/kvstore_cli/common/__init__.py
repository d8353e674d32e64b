"""What several commands share: options, text, daemons as children, and calls to the metadata service."""
