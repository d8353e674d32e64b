"""`kvstore stats` and `kvstore top`: the service's stats as text, with advice."""
