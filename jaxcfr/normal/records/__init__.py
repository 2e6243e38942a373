"""Games that are written out, as tables or trees of exact numbers. They need only NumPy."""
