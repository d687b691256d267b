"""The pyspk command. Commands import their library function late, so that each starts quickly."""
