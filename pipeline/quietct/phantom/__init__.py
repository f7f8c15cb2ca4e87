"""A seeded low-dose CT simulator: a body, a scanner's noise, and the DICOM that it would write."""
