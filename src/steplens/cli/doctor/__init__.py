"""`steplens doctor`."""
