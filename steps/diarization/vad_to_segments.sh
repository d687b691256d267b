#!/usr/bin/env bash
# Cuts a data directory into segments of speech. See --help.
exec "$(dirname -- "$0")/../../utils/pyspk" vad-to-segments "$@"
