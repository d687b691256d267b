"""Errors, text files and crash-safe writing, for every other package."""
