#!/usr/bin/env bash
# Runs one sweep on several Cloud TPU pods, each a worker. docs/tpu-and-gpu.md is the manual.
#
# Usage: RLX_WORKERS=N sweep.sh run [OPTIONS] sweep CONFIG --workdir gs://BUCKET/PATH
#        RLX_WORKERS=N sweep.sh COMMAND [OPTIONS]
#
# It gives the command to pod.sh for each of the pods $RLX_POD-w0, $RLX_POD-w1 and so on.
# The commands, the options (--dry-run among them) and the other settings are those of pod.sh.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=tpu_scripts/common.sh
. "$here/common.sh"

# pod WORKER ARGUMENTS
pod() { RLX_POD=$RLX_POD-w$1 "$here/pod.sh" "${@:2}"; }

labelled_pod() {
  pod "$@" 2>&1 | while IFS= read -r line; do printf '[%s] %s\n' "$RLX_POD-w$1" "$line"; done
}

# Several pods that ran any other job in one workdir would only refuse each other.
require_a_sweep() {
  while [[ ${1-} == -* ]]; do
    if [[ $1 == --env && $# -gt 1 ]]; then shift; fi
    shift
  done
  [[ ${1-} == sweep ]] || refuse "Give the arguments of rlx: sweep CONFIG --workdir DIR"
}

case ${1-} in
  -h | --help) usage && exit ;;
  run | launch) require_a_sweep "${@:2}" ;;
  selftest) refuse "Pods cannot share a self-test. Run: RLX_POD=${RLX_POD-NAME}-w0 pod.sh selftest" ;;
esac
[[ ${RLX_WORKERS-} =~ ^[1-9][0-9]*$ ]] || refuse "Set RLX_WORKERS to the number of pods, from 1 up."
[[ ${RLX_POD-} ]] || refuse "Set RLX_POD to the name that the pods' names start with."

for word; do
  [[ $word == --dry-run ]] || continue
  for ((worker = 0; worker < RLX_WORKERS; worker++)); do pod "$worker" "$@"; done
  exit
done
# Bad input is reported once, before any pod is asked for.
said=$(pod 0 "${1-}" --dry-run "${@:2}" 2>&1) || { say "$said" && exit 2; }

trap 'exit 130' INT
pids=() withdrawn=() status=0 is_done=''
for ((worker = 0; worker < RLX_WORKERS; worker++)); do
  (trap - INT && labelled_pod "$worker" "$@") & # In the background, Ctrl-C is otherwise ignored.
  pids[worker]=$!
done

while ((${#pids[@]})); do
  sleep 0.2
  for worker in "${!pids[@]}"; do
    if ! kill -0 "${pids[worker]}" 2>/dev/null; then
      if wait "${pids[worker]}"; then
        is_done=1 # A worker ends only when the whole sweep has.
      else
        failure=$?
        [[ ${withdrawn[worker]-} ]] || status=$failure
      fi
      unset 'pids[worker]'
    elif [[ $1 == run && $is_done && ! ${withdrawn[worker]-} ]]; then
      # It would be billed from whenever capacity turned up, with nothing left to do.
      if [[ $(pod "$worker" status 2>/dev/null) == "$RLX_POD-w$worker waiting" ]]; then
        say "The sweep is done, so the request for $RLX_POD-w$worker is withdrawn."
        if labelled_pod "$worker" delete; then withdrawn[worker]=1; fi
      fi
      sleep "${RLX_POLL:-30}"
    fi
  done
done
exit "$status"
