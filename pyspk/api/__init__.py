"""The documented Python API, reached as `pyspk.NAME`: thin layers that check their input."""
