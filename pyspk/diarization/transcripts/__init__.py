"""Transcripts from a speech recogniser: reading them, giving them speakers, and writing them."""
