#!/usr/bin/env bash
# Installs what the tests need, then runs them. Arguments go to pytest: -m '' adds the slow tests.
set -euo pipefail
cd -- "$(dirname -- "$0")/.."
# shellcheck source=path.sh
. ./path.sh
if ! "$PYSPK_PYTHON" -c 'import hypothesis, pyannote.metrics, pysubs2, pytest, selenium, tensorboard, transformers, xdist' 2>/dev/null; then
  pyspk_pip_install "$PYSPK_PYTHON" '.[test]'
fi
exec "$PYSPK_PYTHON" -m pytest -n auto --maxprocesses 4 --dist worksteal -m 'not slow' "$@"
