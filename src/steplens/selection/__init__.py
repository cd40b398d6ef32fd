"""Choosing among samples, step search, and their baselines."""
