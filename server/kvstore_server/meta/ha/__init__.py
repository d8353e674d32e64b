"""What outlives one service: the stored epochs, and the election of a leader through etcd."""
