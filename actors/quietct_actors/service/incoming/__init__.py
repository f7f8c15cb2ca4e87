"""How scans reach the service: the receiver, the watcher, and the wait for a whole series."""
