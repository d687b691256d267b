#!/usr/bin/env bash
# Embeds sliding windows of the segments. See --help.
exec "$(dirname -- "$0")/../../../../utils/pyspk" extract-windows "$@"
