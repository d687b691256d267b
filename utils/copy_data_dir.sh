#!/usr/bin/env bash
# Copies a data directory, optionally renaming its ids. See --help.
exec "$(dirname -- "$0")/../utils/pyspk" copy-data-dir "$@"
