"""Starting or joining Ray, and taking one scan through its tasks."""
