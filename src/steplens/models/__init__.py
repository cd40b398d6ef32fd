"""Prompts, engines, PRMs, activation hooks and training."""
