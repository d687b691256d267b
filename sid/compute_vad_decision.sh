#!/usr/bin/env bash
# Adds vad.scp to a data directory. See --help.
exec "$(dirname -- "$0")/../utils/pyspk" compute-vad "$@"
