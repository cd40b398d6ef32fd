"""Records, stored formats and the handling of steps, which all features share."""
