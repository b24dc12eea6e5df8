"""One reader for each format of stored arrays or records."""
