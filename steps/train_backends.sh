#!/usr/bin/env bash
# Stage 6: back ends and calibration. See --help.
exec "$(dirname -- "$0")/../utils/pyspk" train-backends "$@"
