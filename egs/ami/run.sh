#!/usr/bin/env bash
# Compares an x-vector, a protonet and a relation network at diarizing AMI meetings. See README.md.
set -euo pipefail
# shellcheck source=path.sh
. "$(dirname -- "$0")/../../path.sh"

stage=0              # N: start here
work_dir=.           # DIR: where exp/ami goes
corpus=              # DIR: AMI's audio, in any sub-folders
microphone=Mix-Headset  # NAME: as in ES2004a.Mix-Headset.wav
reference=           # PATH: an RTTM file or a folder of them; its meetings are diarized
uem=                 # PATH: the regions to score, likewise; by default everything
models=              # DIR: the exp/ of a recipe, with xvector, protonet and relation in it
method=spectral      # NAME: centroid, ahc, spectral or vbx
device=auto          # DEVICE: auto, cpu, cuda or cuda:N
# shellcheck source=utils/parse_options.sh
. "$PYSPK_ROOT/utils/parse_options.sh"

if [ -z "$corpus" ] || [ -z "$reference" ] || [ -z "$models" ]; then
  echo "Error: give --corpus, --reference and --models. See --help." >&2
  exit 1
fi
pyspk=$PYSPK_ROOT/utils/pyspk
exp=$work_dir/exp/ami
data=$exp/data
names=(xvector protonet relation)

if [ "$stage" -le 0 ]; then
  echo "Stage 0: take the speech and the speaker counts from the reference"
  "$pyspk" rttm-to-data --suffix ".$microphone" "$corpus" "$reference" "$data"
fi

if [ "$stage" -le 1 ]; then
  for name in "${names[@]}"; do
    echo "Stage 1: diarize with $name, with the count known and then estimated"
    options=(--method "$method" --device "$device")
    if [[ $name == relation && $method =~ ^(ahc|spectral)$ ]]; then options+=(--scoring relation); fi
    "$pyspk" diarize "${options[@]}" --reco2num-spk "$data/oracle_reco2num_spk" \
      "$models/$name" "$data" "$exp/$name.known.rttm"
    "$pyspk" diarize "${options[@]}" "$models/$name" "$data" "$exp/$name.estimated.rttm"
  done
fi

echo "Stage 2: score"
results=()
for name in "${names[@]}"; do
  results+=("$exp/$name.known.rttm" "$exp/$name.estimated.rttm")
  "$pyspk" der --skip-overlap ${uem:+--uem "$uem"} --html "$exp/$name.html" \
    "$reference" "$exp/$name.estimated.rttm" >/dev/null
done
"$pyspk" der --skip-overlap ${uem:+--uem "$uem"} "$reference" "${results[@]}"
"$pyspk" der --collar 0 ${uem:+--uem "$uem"} "$reference" "${results[@]}"
