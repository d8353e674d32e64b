"""What operators read: the answer to `kvstore stats`, Prometheus metrics, and the recorded trace."""
