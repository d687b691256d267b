#!/usr/bin/env bash
# Generates the synthetic demo corpus. See --help.
exec "$(dirname -- "$0")/../utils/pyspk" make-demo "$@"
