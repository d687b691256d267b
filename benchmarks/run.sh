#!/usr/bin/env bash
# Measures pyspk beside real Kaldi. See --help and docs/performance.md.
set -euo pipefail
# shellcheck source=path.sh
. "$(dirname -- "$0")/../path.sh"
PYTHONPATH=$PYSPK_ROOT exec "$PYSPK_PYTHON" -m benchmarks.main "$@"
