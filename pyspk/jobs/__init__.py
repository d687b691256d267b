"""Launchers, ranks and step records."""
