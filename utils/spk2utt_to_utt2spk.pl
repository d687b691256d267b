#!/usr/bin/env bash
# Prints utt2spk. It has Kaldi's name, but needs no Perl. See --help.
exec "$(dirname -- "$0")/../utils/pyspk" spk2utt-to-utt2spk "$@"
