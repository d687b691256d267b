# shellcheck shell=bash
# Source this after giving each option a default: --some-name VALUE or --some-name=VALUE then sets $some_name.
# Values are never evaluated. An unknown option is refused, unless the script has declared an array `forwarded`:
# then it goes there, with every other argument. --help prints $help_message.
while [ $# -gt 0 ]; do
  parsed_name=${1%%=*}
  parsed_name=${parsed_name#--}
  parsed_name=${parsed_name//-/_}
  if [ "$1" = --help ] || [ "$1" = -h ]; then
    echo "${help_message:-No help is available.}"
    exit 0
  elif [[ $1 == --* && $parsed_name =~ ^[a-z][a-z0-9_]*$ && -n ${!parsed_name+set} ]]; then
    if [[ $1 == *=* ]]; then
      printf -v "$parsed_name" %s "${1#*=}"
    elif [ $# -ge 2 ]; then
      printf -v "$parsed_name" %s "$2"
      shift
    else
      echo "Error: $1 needs a value." >&2
      exit 1
    fi
  elif declare -p forwarded >/dev/null 2>&1; then
    forwarded+=("$1")
  elif [[ $1 == --* ]]; then
    echo "Error: unknown option '$1'. See --help." >&2
    exit 1
  else
    break
  fi
  shift
done
unset parsed_name
