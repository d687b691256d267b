#!/usr/bin/env bash
# Checks data, sets validation speakers aside, and makes trials. See --help.
exec "$(dirname -- "$0")/../utils/pyspk" prepare-data "$@"
