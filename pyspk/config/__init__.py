"""Loading YAML configs, and changing them with --set."""
