"""`steplens export`."""
