#!/usr/bin/env bash
# Installs what the tests need, then runs them. Arguments go to pytest.
set -euo pipefail
cd -- "$(dirname -- "$0")/.."
# shellcheck source=path.sh
. ./path.sh
if ! "$PYSPK_PYTHON" -c 'import hypothesis, onnxscript, pyannote.metrics, pytest, tensorboard, xdist' 2>/dev/null; then
  "$PYSPK_PYTHON" -m pip install --quiet -c constraints.txt -e '.[test]'
fi
exec "$PYSPK_PYTHON" -m pytest -n auto --maxprocesses 4 --dist worksteal "$@"
