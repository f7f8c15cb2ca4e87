"""Takes scans from files to files, and keeps the records by which a stopped run resumes."""
