"""Talking to other DICOM systems: what the service and `quietct pull` have in common."""
