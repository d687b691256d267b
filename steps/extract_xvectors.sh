#!/usr/bin/env bash
# Writes the embeddings of a data directory. See --help.
exec "$(dirname -- "$0")/../utils/pyspk" extract "$@"
