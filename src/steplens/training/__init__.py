"""Training the policies and PRMs that a study makes itself."""
