#!/usr/bin/env bash
# Gives a model its back end, cohort and calibration. See --help.
exec "$(dirname -- "$0")/../utils/pyspk" fit-scoring "$@"
