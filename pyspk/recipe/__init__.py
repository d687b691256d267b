"""What ties the stages together: config, staleness, jobs, system choice and the report."""
