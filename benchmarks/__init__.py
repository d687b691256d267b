"""Benchmarks: run them with benchmarks/run.sh."""
