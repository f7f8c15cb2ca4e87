"""The checks that a method does not remove disease, with their limits."""
