#!/usr/bin/env bash
# Packs a data directory for training. See --help.
exec "$(dirname -- "$0")/../utils/pyspk" get-egs "$@"
