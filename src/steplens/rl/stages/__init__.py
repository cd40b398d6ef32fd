"""The stages that audit a reward for training."""
