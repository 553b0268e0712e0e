"""Training: examples as flat arrays, and the one loop that every recipe uses."""
