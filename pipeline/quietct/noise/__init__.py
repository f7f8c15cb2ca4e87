"""A scan's noise, estimated from its pixels."""
