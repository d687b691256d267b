#!/usr/bin/env bash
# Joins data directories. See --help.
exec "$(dirname -- "$0")/../utils/pyspk" combine-data "$@"
