"""The model directory: save, load, import and export."""
