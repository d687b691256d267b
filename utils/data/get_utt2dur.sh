#!/usr/bin/env bash
# Adds utt2dur to a data directory. See --help.
exec "$(dirname -- "$0")/../../utils/pyspk" get-utt2dur "$@"
