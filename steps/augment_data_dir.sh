#!/usr/bin/env bash
# Writes a data directory of augmented audio. See --help.
exec "$(dirname -- "$0")/../utils/pyspk" augment "$@"
