"""The service's state machine: a series' state, the events that change it, and their journal."""
