#!/usr/bin/env bash
# Meta-learns a protonet or a relation network. See --help.
exec "$(dirname -- "$0")/../utils/pyspk" train-meta "$@"
