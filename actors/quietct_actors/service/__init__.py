"""What `serve` adds to the engine: taking scans in, sending results on, and staying up."""
