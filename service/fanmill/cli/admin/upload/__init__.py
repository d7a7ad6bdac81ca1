"""`fanmill import`: a file of rewards, sent to a running service."""
