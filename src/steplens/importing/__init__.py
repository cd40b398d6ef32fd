"""Reading problems, traces and labelled steps from other programs' files."""
