"""Stages that write tables and figures."""
