#!/usr/bin/env bash
# From audio or features to a trained, scored speaker model. Without data, it runs on a synthetic demo.
# Copy this file and edit it as you like. The work directory remembers the options, and finished steps are skipped.
# shellcheck disable=SC2034
set -euo pipefail
# shellcheck source=path.sh
. "$(dirname -- "${BASH_SOURCE[0]}")/path.sh"
# shellcheck source=cmd.sh
. "$PYSPK_ROOT/cmd.sh"

stage=0                # N: start here, after building anything earlier that is missing
stop_stage=99          # N: stop after this stage
force=false            # redo the stages from --stage on, even if they are finished
work_dir=.             # DIR: where exp/ and mfcc/ go
config=                # FILE: a YAML config; by default one is chosen to suit the data and the device
set=()                 # KEY=VALUE: change a config value; may be repeated
train_data=            # DIR: a Kaldi data directory, or a folder with a sub-folder a speaker
test_data=()           # DIR: likewise; may be repeated; by default some training speakers are set aside
valid_data=            # DIR: likewise; by default some training speakers are set aside
unlabelled_data=       # DIR: recordings of one speaker each from where the model will be used, to calibrate it on
trials=()              # FILE: one for each --test-data, or several for one; by default its own list, or a seeded one
label_column=          # COLUMN: first or last, if ids in the trials look like labels
path_root=             # DIR: where the relative paths in .scp files start
prepared_feats=false   # feats.scp is normalised and free of silence
egs_dir=               # DIR: train on these egs (nnet3 ark or HDF5) instead of packing any
init=                  # SOURCE: adapt this model: a directory, or anything that pyspk import-model takes
nj=                    # N: parallel jobs; by default the cores, up to 8, for features, and one for extraction
cmd=$train_cmd         # LAUNCHER: for those jobs, such as 'queue.pl --mem 4G'; by default that of cmd.sh
ngpu=                  # N: train and extract on this many GPUs
# A recipe under egs/ defines corpus_options and prepare_corpus, and then sources this file.
if declare -F corpus_options >/dev/null; then corpus_options; fi
# shellcheck source=utils/parse_options.sh
. "$PYSPK_ROOT/utils/parse_options.sh"

exp=$work_dir/exp
# This locks $exp, restores the options that were not given, and sets $conf, $parent, $heads, $models and more.
# shellcheck source=utils/remember_options.sh
. "$PYSPK_ROOT/utils/remember_options.sh" "$exp"

steps=$PYSPK_ROOT/steps
local=$PYSPK_ROOT/local
data=$exp/data
mfcc=$work_dir/mfcc
egs=${egs_dir:-$exp/egs}
jobs=(${nj:+--nj "$nj"} --cmd "$cmd")
gpus=(${ngpu:+--ngpu "$ngpu"})

if begin 0 "check the data, set validation speakers aside, and make trials"; then
  if declare -F prepare_corpus >/dev/null; then
    prepare_corpus
  elif [ -z "$train_data" ]; then
    "$local/make_demo.sh" "$exp/demo"
    train_data=$exp/demo/train
    test_data=("$exp/demo/test")
  fi
  "$local/prepare_data.sh" --config "$conf" --path-root "$path_root" \
    "${test_data[@]/#/--test-data=}" "${trials[@]/#/--trials=}" \
    ${valid_data:+--valid-data "$valid_data"} ${label_column:+--label-column "$label_column"} \
    "$train_data" "$data"
fi

if begin 1 "compute features and VAD, also of augmented copies"; then
  for part in "${test_sets[@]}" valid train; do
    "$steps/make_features.sh" --config "$conf" "${jobs[@]}" --train-data "$data/train" "$data/$part" "$mfcc"
  done
  "$steps/augment_features.sh" --config "$conf" "${jobs[@]}" "$data/train" "$data/train_aug" "$mfcc"
fi

if [ -z "$egs_dir" ] && begin 2 "pack the egs"; then
  "$steps/get_egs.sh" --config "$conf" "${jobs[@]}" "$data/train_aug" "$egs"
fi

if begin 3 "train the x-vector"; then
  if [ -n "$parent" ]; then
    "$steps/copy_network.sh" "$parent" "$exp/parent"
  fi
  "$steps/train_xvector.sh" --config "$conf" "${gpus[@]}" --valid-data "$data/valid" "$egs" "$exp/xvector"
fi

if begin 4 "meta-learn from it"; then
  for head in "${heads[@]}"; do
    "$steps/train_meta.sh" --head "$head" --config "$conf" "${gpus[@]}" --valid-data "$data/valid" \
      "$egs" "$exp/xvector" "$exp/$head"
  done
fi

if begin 5 "extract embeddings"; then
  for model in "${models[@]}"; do
    for part in train valid "${test_sets[@]}"; do
      "$steps/extract_xvectors.sh" "${jobs[@]}" "${gpus[@]}" --device "$device" \
        "$model" "$data/$part" "$model/xvectors_$part"
    done
  done
fi

if begin 6 "fit each model's back end and calibration"; then
  for model in "${models[@]}"; do
    "$steps/fit_scoring.sh" --config "$conf" --egs "$egs" --train-data "$data/train" --valid-data "$data/valid" "$model"
  done
fi

if begin 7 "choose the final model, test, and report"; then
  "$steps/select_model.sh" --config "$conf" --valid-data "$data/valid" "${models[@]}" "$exp/final"
  if [ -n "$unlabelled_data" ]; then
    pyspk calibrate --unlabelled --path-root "$path_root" --device "$device" "$exp/final" "$unlabelled_data"
  fi
  for part in "${test_sets[@]}"; do
    out=$exp/$part
    if [ "$part" = test ]; then out=$exp; fi
    "$steps/test_model.sh" --config "$conf" "${jobs[@]}" --device "$device" --few-shot-seconds 1.5 \
      --train-data "$data/train" --valid-data "$data/valid" --final "$exp/final" --xvectors-in-models \
      --skipped-in "$mfcc" --skipped-in "$exp" "${models[@]}" "$data/$part" "$out"
  done
  pyspk results "$work_dir"
fi
