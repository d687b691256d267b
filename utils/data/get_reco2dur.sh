#!/usr/bin/env bash
# Adds reco2dur to a data directory. See --help.
exec "$(dirname -- "$0")/../../utils/pyspk" get-reco2dur "$@"
