"""Rewards for training: what the optimiser sees, what it will learn, and whether it was hacked."""
