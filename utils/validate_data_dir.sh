#!/usr/bin/env bash
# Checks a data directory by Kaldi's rules. See --help.
exec "$(dirname -- "$0")/../utils/pyspk" validate-data-dir "$@"
