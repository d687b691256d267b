"""Published speaker models as pyspk networks, a module a publisher. Nothing here runs code from their files."""
