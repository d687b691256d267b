#!/usr/bin/env bash
# Adds filterbank features to a data directory. See --help.
exec "$(dirname -- "$0")/../utils/pyspk" make-fbank "$@"
