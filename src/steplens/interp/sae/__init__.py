"""Sparse autoencoders and the features that prefer reasoning traces."""
