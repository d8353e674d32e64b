"""`kvstore stats` and `kvstore top`: the service's stats as answers to an operator's questions."""
