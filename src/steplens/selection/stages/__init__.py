"""Stages that sample, score and search, and compare the results."""
