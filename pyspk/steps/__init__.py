"""One module a step. A step takes paths and settings, and skips itself when its outputs are up to date."""
