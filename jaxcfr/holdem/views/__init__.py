"""A solved spot as a poker player reads it: by hand, as a grid, and as a picture."""
