"""Stages that probe a PRM's layers, train SAEs and analyse their features."""
