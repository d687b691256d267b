"""Data directories, audio and corpora."""
