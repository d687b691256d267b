#!/usr/bin/env bash
# Stage 7: scores, results and the report. See --help.
exec "$(dirname -- "$0")/../utils/pyspk" score-models "$@"
