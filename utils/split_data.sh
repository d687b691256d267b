#!/usr/bin/env bash
# Splits a data directory for parallel jobs. See --help.
exec "$(dirname -- "$0")/../utils/pyspk" split-data "$@"
