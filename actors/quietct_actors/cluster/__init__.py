"""Ray, by its public API: starting or joining it, and running the engine's steps on it."""
