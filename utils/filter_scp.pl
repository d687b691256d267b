#!/usr/bin/env bash
# Filters a table by ids. It has Kaldi's name, but needs no Perl. See --help.
exec "$(dirname -- "$0")/../utils/pyspk" filter-scp "$@"
