"""Writing a whole job for a user's data."""
