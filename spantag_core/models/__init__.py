"""Models, and the folder format that stores them."""
