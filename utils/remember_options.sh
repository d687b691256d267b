# shellcheck shell=bash
# Source this as `. remember_options.sh EXP_DIR`, after parse_options.sh. It locks EXP_DIR, restores the options that
# were given in earlier runs, and writes the config in force. It sets:
#   conf       that config's file
#   parent     the model directory that --init stands for
#   heads      the names of the meta-learned models that the config asks for
#   models     the directories of all the candidates for the final model
#   test_sets  the names of the test sets: test, test2 and so on
#   device     the config's runtime.device
# It also defines `begin`, for the stages.
# shellcheck disable=SC2034,SC2154

option_names() {
  local script
  for script in "${option_scripts[@]}"; do
    sed -nE '/^[^#]*parse_options\.sh|^prepare_corpus/q; s/^ *([a-z][a-z0-9_]*)=.*/\1/p' -- "$script"
  done
}

remember_options() {
  local exp_dir=$1 name words=() arguments=() answer=() lock
  if [ "${#unparsed_arguments[@]}" -gt 0 ]; then
    echo "Error: '${unparsed_arguments[0]}' is not an option. See --help." >&2
    exit 1
  fi
  while read -r name; do
    local -n option=$name
    words=("${option[@]}")
    arguments+=("${words[@]/#/--value=$name=}")
  done < <(option_names | sort -u)

  mkdir -p -- "$exp_dir"
  exec {lock}>>"$exp_dir/.lock"
  mapfile -d '' answer < <(pyspk remember-options --lock-descriptor "$lock" "${arguments[@]}" \
    "${given_options[@]/#/--given=}" -- "${option_scripts[@]}" "$exp_dir")
  [ "${#answer[@]}" -gt 0 ] || exit 1

  # The answer has each variable's name, its number of values, and those values.
  set -- "${answer[@]}"
  while [ $# -gt 0 ]; do
    local -n variable=$1
    if [[ $(declare -p "$1" 2>/dev/null) == "declare -a"* ]]; then
      variable=("${@:3:$2}")
    else
      printf -v variable %s "${@:3:$2}"
    fi
    shift $((2 + $2))
  done
  PYSPK_LOG_DIR=$(realpath -- "$exp_dir")/log
  export PYSPK_LOG_DIR PYSPK_TRUST
}

# `begin NUMBER TITLE` is true unless the run is to stop earlier. Stages before --stage run too: their steps skip what
# is finished, and build what is missing.
begin() {
  [ "$1" -le "$stop_stage" ] || return 1
  echo "Stage $1: $2"
  if [ "$force" = true ] && [ "$1" -ge "$stage" ]; then
    export PYSPK_FORCE=$forcing_run
  fi
}

conf="" device="" parent="" heads=() models=() test_sets=()
forcing_run=$(date +%s)-$$
# The script is no rank of a parallel step, whatever an earlier launcher has left in the environment.
unset PYSPK_FORCE TORCHELASTIC_RUN_ID RANK LOCAL_RANK WORLD_SIZE SLURM_STEP_NUM_TASKS
remember_options "$1"
# When the script is killed, the step that is running stops too, and stops its jobs.
trap 'jobs -p | xargs -r kill 2>/dev/null || true' EXIT
