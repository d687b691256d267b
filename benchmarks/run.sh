#!/usr/bin/env bash
# Measures pyspk beside its peers. See --help and docs/performance.md.
set -euo pipefail
# shellcheck source=path.sh
. "$(dirname -- "$0")/../path.sh"
export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1
PYTHONPATH=$PYSPK_ROOT exec "$PYSPK_PYTHON" -m benchmarks.main "$@"
