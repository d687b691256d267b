# shellcheck shell=bash
# Source this after giving each option a default, one a line. --some-name VALUE or --some-name=VALUE then sets
# $some_name. Values are never evaluated. An option whose default is an array may be repeated, and one whose default is
# true or false needs no value. --help prints $help_message, or else the options with their comments.

parse_options_refuse() {
  echo "Error: $1" >&2
  exit 1
}

parse_options_explain() {
  "$(dirname -- "${BASH_SOURCE[0]}")/pyspk" script-help "$@" -- "${option_scripts[@]}"
  exit
}

# given_options collects NAME=VALUE words, for remember_options.sh.
parse_options_set() {
  local -n parsed_variable=$1
  local earlier
  if [[ $(declare -p "$1") == "declare -a"* ]]; then
    parsed_variable+=("$2")
  else
    for earlier in "${given_options[@]}"; do
      if [[ $earlier == "$1="* && $earlier != "$1=$2" ]]; then
        parse_options_refuse "--${1//_/-} is given twice, but takes one value."
      fi
    done
    # shellcheck disable=SC2178
    parsed_variable=$2
  fi
  given_options+=("$1=$2")
}

# The script that sourced this file, and any that sourced that one.
option_scripts=("${BASH_SOURCE[@]:1}")
given_options=()
while [[ ${1:-} == --* || ${1:-} == -h ]]; do
  parsed_flag=${1%%=*}
  parsed_name=${parsed_flag#--}
  parsed_name=${parsed_name//-/_}
  if [[ $1 == --help || $1 == -h ]]; then
    [ -n "${help_message:-}" ] || parse_options_explain
    echo "$help_message"
    exit 0
  fi
  if [[ ! $parsed_name =~ ^[a-z][a-z0-9_]*$ ]] || ! declare -p "$parsed_name" >/dev/null 2>&1; then
    parse_options_explain "--unknown=$parsed_flag"
  fi

  if [[ $1 == *=* ]]; then
    parsed_value=${1#*=}
  elif [[ ${!parsed_name:-} =~ ^(true|false)$ && ($# -eq 1 || $2 == --*) ]]; then
    parsed_value=true
  elif [ $# -ge 2 ]; then
    parsed_value=$2
    shift
  else
    parse_options_refuse "$1 needs a value."
  fi
  if [[ ${!parsed_name:-} =~ ^(true|false)$ ]]; then
    parsed_value=${parsed_value,,}
    [[ $parsed_value =~ ^(true|false)$ ]] || parse_options_refuse "$parsed_flag takes true or false."
  fi
  parse_options_set "$parsed_name" "$parsed_value"
  shift
done
# shellcheck disable=SC2034
unparsed_arguments=("$@")
unset parsed_flag parsed_name parsed_value
