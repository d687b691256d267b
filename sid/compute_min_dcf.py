#!/usr/bin/env bash
# Prints the minimum detection cost alone. See --help.
exec "$(dirname -- "$0")/../utils/pyspk" min-dcf "$@"
