"""Error rates and their intervals, breakdowns by condition, and choosing between systems."""
