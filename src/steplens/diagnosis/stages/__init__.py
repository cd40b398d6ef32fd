"""Stages that find why a PRM fails."""
