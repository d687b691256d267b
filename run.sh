#!/usr/bin/env bash
# The recipe: from audio or features to a trained, scored speaker model. See ./run.sh --help.
set -euo pipefail
# shellcheck source=path.sh
. "$(dirname -- "$0")/path.sh"

# pyspk checks and remembers the options, locks the work directory, and starts this script again with the result.
[ "${1:-}" = --run-stages ] || exec pyspk run-recipe "$PYSPK_ROOT/run.sh" "$@"

work=$PYSPK_RUN_WORK exp=$PYSPK_RUN_WORK/exp data=$PYSPK_RUN_WORK/exp/data egs=$PYSPK_RUN_EGS
steps=$PYSPK_ROOT/steps
read -ra models <<<"$PYSPK_RUN_MODELS"
training=(--config "$exp/config.yaml" --valid-data "$data/valid" --ngpu "$PYSPK_RUN_NGPU")
extraction=(--nj "$PYSPK_RUN_EXTRACT_NJ" --cmd "$PYSPK_RUN_CMD" --ngpu "$PYSPK_RUN_NGPU" --device "$PYSPK_RUN_DEVICE")

# True if the stage is within reach and is missing, stale or forced.
due() {
  [ "$1" -le "$PYSPK_RUN_STOP_STAGE" ] || return 1
  local status=0
  pyspk begin-stage "$work" "$1" "$PYSPK_RUN_STAGE" "$PYSPK_RUN_FORCE" || status=$?
  [ "$status" -eq 0 ] || [ "$status" -eq 10 ] || exit "$status"
  return "$status"
}
finish() { pyspk finish-stage "$work" "$1"; }

if due 0; then
  "$PYSPK_ROOT/local/prepare_data.sh" "$work"
  finish 0
fi

if due 1; then
  "$steps/make_features.sh" --nj "$PYSPK_RUN_NJ" --cmd "$PYSPK_RUN_CMD" "$work"
  finish 1
fi

if [ -z "$PYSPK_RUN_OWN_EGS" ] && due 2; then
  train=$data/train
  if [ -d "$data/train_aug" ]; then train=$data/train_aug; fi
  "$steps/get_egs.sh" --config "$exp/config.yaml" "$train" "$egs"
  finish 2
fi

if due 3; then
  "$steps/train_xvector.sh" "${training[@]}" "$egs" "$exp/xvector"
  finish 3
fi

if due 4; then
  for head in "${models[@]:1}"; do
    "$steps/train_meta.sh" --head "$head" "${training[@]}" "$egs" "$exp/xvector" "$exp/$head"
  done
  finish 4
fi

if due 5; then
  for model in "${models[@]}"; do
    for part in train valid test; do
      "$steps/extract_xvectors.sh" "${extraction[@]}" "$exp/$model" "$data/$part" "$exp/$model/xvectors_$part"
    done
  done
  finish 5
fi

if due 6; then
  "$steps/train_backends.sh" "$work"
  finish 6
fi

if due 7; then
  "$steps/score_models.sh" "$work"
  finish 7
fi

if [ "$PYSPK_RUN_STOP_STAGE" -eq 7 ]; then pyspk results "$work"; fi
