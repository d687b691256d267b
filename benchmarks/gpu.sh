#!/usr/bin/env bash
# The GPU tests and the GPU benchmarks, on generated data. Once installed, it needs neither a network nor Kaldi.
set -euo pipefail
root=$(dirname -- "$0")/..
# The tests come first, so that a slow benchmark cannot hide a wrong result.
"$root/tests/run.sh" -k test_cuda
# It ends within eight minutes, if need be without the last rows.
timeout --verbose $((SECONDS < 460 ? 470 - SECONDS : 10)) "$root/benchmarks/run.sh" gpu_extraction gpu_segmentation gpu "$@"
