#!/usr/bin/env bash
# Adds MFCCs to a data directory. See --help.
exec "$(dirname -- "$0")/../utils/pyspk" make-mfcc "$@"
