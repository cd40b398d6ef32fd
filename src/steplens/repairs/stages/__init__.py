"""Stages that repair a PRM and test the repairs."""
