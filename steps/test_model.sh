#!/usr/bin/env bash
# Tests models on a test set, and writes the scores, the results and the report. See --help.
exec "$(dirname -- "$0")/../utils/pyspk" test-model "$@"
