#!/usr/bin/env bash
# The GPU tests and the GPU benchmark, on generated data. Once installed, it needs neither a network nor Kaldi.
set -euo pipefail
root=$(dirname -- "$0")/..
"$root/benchmarks/run.sh" gpu "$@"
"$root/tests/run.sh" -n 0 tests/training/test_cuda.py
