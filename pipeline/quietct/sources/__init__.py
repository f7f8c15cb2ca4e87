"""Finding, stacking and reading scans."""
