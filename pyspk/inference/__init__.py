"""A model in use: extract, score, verify and enrol."""
