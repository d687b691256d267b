#!/usr/bin/env bash
# Scores all pairs of each recording's windows. See --help.
exec "$(dirname -- "$0")/../../../../utils/pyspk" score-windows "$@"
