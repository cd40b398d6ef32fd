"""Intervals, pass@k, permutation tests and false discovery rates."""
