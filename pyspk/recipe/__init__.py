"""What a recipe script needs beyond the steps: its options, which the work directory remembers, and `pyspk init`."""
