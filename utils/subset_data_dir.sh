#!/usr/bin/env bash
# Copies part of a data directory. See --help.
exec "$(dirname -- "$0")/../utils/pyspk" subset-data-dir "$@"
