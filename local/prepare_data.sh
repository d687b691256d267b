#!/usr/bin/env bash
# Stage 0: data directories, validation speakers and trials. See --help.
exec "$(dirname -- "$0")/../utils/pyspk" prepare-data "$@"
