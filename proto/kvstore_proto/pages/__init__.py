"""What names a page and says where it is: digests, namespaces and parts, holders and epochs. No I/O."""
