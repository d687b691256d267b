#!/usr/bin/env bash
# Prints spk2utt. It has Kaldi's name, but needs no Perl. See --help.
exec "$(dirname -- "$0")/../utils/pyspk" utt2spk-to-spk2utt "$@"
