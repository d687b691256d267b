#!/usr/bin/env bash
# Scores models on a test set, and writes the results and the report. See --help.
exec "$(dirname -- "$0")/../utils/pyspk" score-models "$@"
