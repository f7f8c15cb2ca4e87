"""Patches, pursuit and dictionary learning."""
