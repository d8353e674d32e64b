"""`kvstore verify`: checks the answers that a running engine gives from each of its cache tiers."""
