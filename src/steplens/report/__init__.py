"""Tables, LaTeX, the style of figures and the shape of findings, for any feature."""
