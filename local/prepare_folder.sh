#!/usr/bin/env bash
# Makes a data directory from a folder of audio. See --help.
exec "$(dirname -- "$0")/../utils/pyspk" prepare-folder "$@"
