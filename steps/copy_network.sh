#!/usr/bin/env bash
# Copies a model without its back end and calibration. See --help.
exec "$(dirname -- "$0")/../utils/pyspk" copy-network "$@"
