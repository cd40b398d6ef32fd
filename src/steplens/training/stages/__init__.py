"""Stages that train policies and PRMs."""
