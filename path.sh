# shellcheck shell=bash
# Source this to put pyspk, steps/ and utils/ on PATH.
# It uses the pyspk of the active Python environment; without one, it builds .venv once.
PYSPK_ROOT=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]:-$0}")" && pwd)

pyspk_find_python() {
  local python
  python=$(command -v python3) || { echo "Error: pyspk needs Python 3.11 or later, as python3." >&2; return 1; }
  if "$python" -P -c 'import pyspk.cli' 2>/dev/null; then
    PYSPK_PYTHON=$python
    return
  fi
  if [ ! -f "$PYSPK_ROOT/pyproject.toml" ]; then
    echo "Error: activate the Python environment in which pyspk is installed." >&2
    return 1
  fi
  # The record makes a moved checkout, changed dependencies or an interrupted install start again.
  local venv=$PYSPK_ROOT/.venv record
  record=$(echo "$PYSPK_ROOT"; cat "$PYSPK_ROOT/pyproject.toml" "$PYSPK_ROOT/constraints.txt" | cksum)
  if [ "$(cat "$venv/.installed" 2>/dev/null)" != "$record" ]; then
    echo "Installing pyspk and its dependencies in $venv" >&2
    "$python" -m venv "$venv" || return
    (cd "$PYSPK_ROOT" && "$venv/bin/python" -m pip install --quiet -c constraints.txt -e . >&2) || return
    echo "$record" >"$venv/.installed"
  fi
  PYSPK_PYTHON=$venv/bin/python
}

[ -x "${PYSPK_PYTHON:-}" ] || pyspk_find_python || return 1
export PYSPK_ROOT PYSPK_PYTHON
case $PATH in
  "$PYSPK_ROOT/utils:"*) ;;
  *) export PATH=$PYSPK_ROOT/utils:$PYSPK_ROOT/steps:$PATH ;;
esac
