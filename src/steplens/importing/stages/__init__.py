"""Stages that read problems, traces and corpora."""
