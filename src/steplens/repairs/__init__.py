"""Repairing a PRM, and measuring what a repair gains."""
