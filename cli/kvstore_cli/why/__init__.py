"""`kvstore why`: how far a prefix is stored, why it stops there, and what to do."""
