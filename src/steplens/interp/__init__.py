"""Looking inside a PRM, with probes and sparse autoencoders."""
