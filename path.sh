# shellcheck shell=bash
# Source this to put pyspk, steps/ and utils/ on PATH.
# It uses the pyspk of the active Python environment; without one, it builds .venv once.
PYSPK_ROOT=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]:-$0}")" && pwd)

# The usual build of torch is for CUDA 13, which needs driver 580 and compute capability 7.5. Else print another's index.
pyspk_torch_index() {
  nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null | LC_ALL=C awk -F', *' '
    /^[0-9]/ { if ($1 + 0 < 580 || $2 + 0 < 7.5) old = 1; if ($2 + 0 >= 10) recent = 1 }
    END { if (old) print "https://download.pytorch.org/whl/" (recent ? "cu129" : "cu126") }'
}

# Usage: pyspk_pip_install PYTHON '.[EXTRA]'. A torch that is already installed stays as it is.
pyspk_pip_install() (
  cd "$PYSPK_ROOT" || exit
  if torch=$("$1" -P -c 'import importlib.metadata as m; print(m.version("torch"))' 2>/dev/null); then
    "$1" -m pip install --quiet "torch==$torch" -e "$2"
  else
    index=$(pyspk_torch_index || true)
    if [ -n "$index" ] && ! "$1" -m pip install --quiet -c constraints.txt --index-url "$index" torch; then
      echo "Warning: could not install the torch that this GPU needs from $index. The usual one follows." >&2
    fi
    "$1" -m pip install --quiet -c constraints.txt -e "$2"
  fi
)

# Usage: pyspk_build_venv PYTHON VENV. The record tells when the checkout has moved or its dependencies have changed.
pyspk_build_venv() (
  python=$1 venv=$2
  exec 9<"$PYSPK_ROOT/pyproject.toml" && flock 9 || exit
  record=$(echo "$PYSPK_ROOT"; cksum <"$PYSPK_ROOT/pyproject.toml")
  if [ -x "$venv/bin/python" ] && [ "$(cat "$venv/.installed" 2>/dev/null)" = "$record" ]; then
    exit 0
  fi
  echo "Installing pyspk and its dependencies in $venv"
  if [ -e "$venv/.unfinished" ]; then
    rm -rf "$venv"
  elif [ -e "$venv" ] && ! "$venv/bin/python" -m pip list >/dev/null 2>&1; then
    aside=$venv.broken-$(date +%s)
    echo "It has no working pip, so it moves to $aside"
    mv "$venv" "$aside" || exit
  fi
  if [ ! -e "$venv" ]; then
    mkdir "$venv" && touch "$venv/.unfinished" && "$python" -m venv "$venv" || exit
  fi
  pyspk_pip_install "$venv/bin/python" . || exit
  rm -f "$venv/.unfinished"
  echo "$record" >"$venv/.installed"
)

pyspk_find_python() {
  local python
  if python3 -P -c 'import pyspk.cli' 2>/dev/null; then
    PYSPK_PYTHON=$(command -v python3)
    return
  fi
  if [ ! -f "$PYSPK_ROOT/pyproject.toml" ]; then
    echo "Error: activate the Python environment in which pyspk is installed." >&2
    return 1
  fi
  # -P is new in 3.11. The base is the Python outside any active environment, which may be the broken one.
  if ! python=$(python3 -P -c 'import sys; print(sys._base_executable)' 2>/dev/null); then
    echo "Error: pyspk needs Python 3.11 or later, as python3." >&2
    return 1
  fi
  pyspk_build_venv "$python" "$PYSPK_ROOT/.venv" >&2 && PYSPK_PYTHON=$PYSPK_ROOT/.venv/bin/python
}

[ -x "${PYSPK_PYTHON:-}" ] || pyspk_find_python || return 1
export PYSPK_ROOT PYSPK_PYTHON
case $PATH in
  "$PYSPK_ROOT/utils:"*) ;;
  *) export PATH=$PYSPK_ROOT/utils:$PYSPK_ROOT/steps:$PATH ;;
esac
