#!/usr/bin/env bash
# Adds energy VAD decisions to a data directory. See --help.
exec "$(dirname -- "$0")/../utils/pyspk" compute-vad "$@"
