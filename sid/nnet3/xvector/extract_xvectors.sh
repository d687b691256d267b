#!/usr/bin/env bash
# Embeds a data directory. See --help.
exec "$(dirname -- "$0")/../../../utils/pyspk" extract "$@"
