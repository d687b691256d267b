#!/usr/bin/env bash
# Writes a data directory with features of augmented copies. See --help.
exec "$(dirname -- "$0")/../utils/pyspk" augment-features "$@"
