#!/usr/bin/env bash
# The GPU tests and the GPU benchmarks, on generated data. Once installed, it needs neither a network nor Kaldi.
set -euo pipefail
root=$(dirname -- "$0")/..
# The tests come first, so that a slow benchmark cannot hide a wrong result.
"$root/tests/run.sh" -k test_cuda
"$root/benchmarks/run.sh" gpu_extraction gpu_segmentation gpu "$@"
