#!/usr/bin/env bash
# Clusters the scored windows, and writes an RTTM file. See --help.
exec "$(dirname -- "$0")/../../utils/pyspk" cluster "$@"
