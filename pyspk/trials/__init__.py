"""Trial lists and score files: reading, writing and generating them."""
