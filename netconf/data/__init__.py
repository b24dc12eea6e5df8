"""Sources of records, and the order and batches in which a net sees them."""
