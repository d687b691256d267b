#!/usr/bin/env bash
# Sorts and filters a data directory, with a backup. See --help.
exec "$(dirname -- "$0")/../utils/pyspk" fix-data-dir "$@"
