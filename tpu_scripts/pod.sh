#!/usr/bin/env bash
# Runs rlx on a Cloud TPU pod. docs/tpu-and-gpu.md is the manual.
#
# Usage: pod.sh COMMAND [OPTIONS] [RLX ARGUMENTS]
#
#   create                  request the pod and wait for it; replaces one that was preempted
#   install                 put rlx and your files on every host
#   selftest --workdir DIR  run `rlx selftest` on every host and print its output
#   launch ARGUMENTS        start `rlx ARGUMENTS` on every host, and return
#   run ARGUMENTS           create, install, launch and watch; again after each preemption
#   status                  print the state of the pod and of each host's job
#   logs                    print the end of every host's log
#   stop                    have the job save and exit
#   delete                  give the pod back
#
# Options come before the arguments of rlx:
#   --dry-run               print the gcloud commands and run none
#   --env NAME[=VALUE]      selftest, launch, run: set a variable on the hosts, or pass yours on
#   --delete-when-done      run: delete the pod after a success
#   --lines N, --follow     logs
#
# Settings are environment variables. RLX_POD (a name) and RLX_ZONE are always needed, and
# RLX_TPU_TYPE to create. The manual lists the others.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=tpu_scripts/common.sh
. "$here/common.sh"
# shellcheck source=tpu_scripts/cloud_tpu.sh
. "$here/cloud_tpu.sh"

worker="bash rlx-pod/worker.sh"
patience=20 # Unanswered questions in a row before giving up.

# Bash ignores `set -e` in a function whose result is tested, hence the explicit `||` and `&&`.

# `create again` is for a pod that was in use: if its owner has given it back, it stays away.
create() {
  if [[ $dry_run ]]; then cloud_request && return; fi
  local state previous='' requested='' expected=${1-} silences=0
  while :; do
    if state=$(cloud_state); then silences=0; else state=unknown; fi
    [[ $state == "$previous" ]] || say "$RLX_POD: $state"
    previous=$state
    if [[ $expected && $state =~ ^(absent|released)$ ]]; then fail "$RLX_POD was deleted."; fi
    case $state in
      ready) return ;;
      absent)
        cloud_request || fail "The request for $RLX_POD was refused."
        requested=1 expected=1
        ;;
      preempted | released | failed)
        if [[ $state == failed && $requested ]]; then
          cloud_describe >&2
          fail "The request for $RLX_POD failed."
        fi
        # Such a request is never served again.
        cloud_delete || fail "Could not delete $RLX_POD to request it again."
        requested='' expected=''
        ;;
      unknown) ((++silences < patience)) || fail "gcloud gives no answer about $RLX_POD." ;;
    esac
    sleep "$RLX_POLL"
  done
}

# Packs once, so that a relaunch gets the same code whatever has been edited since.
pack() {
  local bundle=$scratch/bundle package=${RLX_PACKAGE:-$here/..}
  [[ ${RLX_EXTRAS:=tpu,hf} =~ ^[a-z0-9,_-]+$ ]] || refuse "RLX_EXTRAS must be like tpu,hf."
  [[ ! ${RLX_FILES-} || -d $RLX_FILES ]] || refuse "RLX_FILES is not a folder: $RLX_FILES"
  [[ -f $package/setup.py || ($package == *.whl && -f $package) ]] ||
    refuse "RLX_PACKAGE is neither a checkout of rlx nor a wheel: $package"
  [[ ! $dry_run ]] || return 0
  export COPYFILE_DISABLE=1 # Or the tar of macOS adds a ._ file beside each one.
  mkdir -p "$bundle/package" "$bundle/files"
  cp "$here/worker.sh" "$bundle"
  if [[ -f $package ]]; then
    cp -- "$package" "$bundle/package"
  else
    copy_folder "$package" "$bundle/package"
  fi
  if [[ ${RLX_FILES-} ]]; then copy_folder "$RLX_FILES" "$bundle/files"; fi
  tar -czf "$scratch/rlx-bundle.tar.gz" -C "$bundle" worker.sh package files
}

# copy_folder FROM TO leaves out what git ignores, and follows links.
copy_folder() (
  cd -- "$1"
  if git rev-parse --git-dir >/dev/null 2>&1 && ! git check-ignore --quiet .; then
    git ls-files -z --cached --others --exclude-standard
  else
    find . \( -name .venv -o -name __pycache__ \) -prune -o ! -type d -print0
  fi | while IFS= read -r -d '' file; do
    if [[ -e $file ]]; then printf './%s\0' "$file"; fi
  done | tar -chf - --null -T - | tar -xf - -C "$2"
)

install() {
  cloud_copy "$scratch/rlx-bundle.tar.gz" . &&
    cloud_ssh "mkdir -p rlx-pod && tar -xzf rlx-bundle.tar.gz -C rlx-pod worker.sh && $worker install $RLX_EXTRAS"
}

# The user's words travel in a file, so no shell reads them and no process list shows a token.
launch() {
  local id
  id=$(date -u +%Y%m%d-%H%M%S)-$$-$((++launches))
  (umask 077 && printf '%s\0' "${settings[@]}" -- "$@" >"$scratch/$id.job")
  say "Launching with ${settings[*]%%=*}: $(quote rlx "$@")"
  cloud_copy "$scratch/$id.job" rlx-pod/ && cloud_ssh "$worker start $id $(digest "$@")"
}

digest() { printf '%s\0' "$@" | cksum | cut -d ' ' -f 1; }

stop() { cloud_ssh "$worker stop $RLX_GRACE"; }

logs() { cloud_ssh "$worker logs $lines $follow"; }

ask_hosts() {
  cloud_ssh "if [ -f rlx-pod/worker.sh ]; then $worker status; else echo host \$(hostname) bare; fi"
}

# Prints `NAME STATE DIGEST` for each host. Fails unless all of them answer.
hosts() {
  local answers
  answers=$(ask_hosts 2>"$scratch/ssh-errors") &&
    grep '^host ' <<<"$answers" | cut -d ' ' -f 2- | sort
}

unreachable() {
  cat "$scratch/ssh-errors" >&2 || true
  fail "Cannot reach every host of $RLX_POD. Any job there is left as it is."
}

# any STATE and all STATE look at $answers, the output of `hosts`. STATE is a regular expression.
any() { grep -Eq "^[^ ]+ ($1)( |\$)" <<<"$answers"; }
all() { ! grep -Evq "^[^ ]+ ($1)( |\$)" <<<"$answers"; }

require_free_hosts() {
  [[ ! $dry_run ]] || return 0
  answers=$(hosts) || unreachable
  if any running; then refuse "A job is running on $RLX_POD. End it with: pod.sh stop"; fi
  if [[ $1 == installed ]] && any bare; then refuse "rlx is not on $RLX_POD. Run: pod.sh install"; fi
}

is_gone() { [[ $(cloud_state) =~ ^(absent|leaving|preempted|released|failed)$ ]]; }

# Waits for the job, and sets $outcome to success, refused, failure, stopped, interrupted or deleted.
watch() {
  local state silences=0 sightings=0
  while :; do
    state=$(cloud_state) || state=unknown
    case $state in
      absent | released) outcome=deleted && return ;;
      leaving | preempted | failed) outcome=interrupted && return ;;
    esac
    if answers=$(hosts); then
      silences=0
      if all exit-0; then
        outcome=success && return
      elif any exit-2; then
        outcome=refused && return
      elif any stopped; then
        outcome=stopped && return
      elif any 'exit-143|lost|bare|idle'; then
        outcome=interrupted && return
      elif ! all 'running|exit-0'; then
        # Hosts also crash when a peer is preempted, and the API is slower to say so.
        if ((++sightings == 3)); then outcome=failure && return; fi
      fi
    else
      ((++silences < patience)) || unreachable
    fi
    sleep "$RLX_POLL"
  done
}

# Ends the script according to $outcome.
conclude() {
  case $outcome in
    success) say "Finished on every host." && exit 0 ;;
    stopped) say "The job was stopped." && exit 143 ;;
    deleted) fail "$RLX_POD was deleted." ;;
    interrupted) fail "The job was interrupted." ;;
  esac
  say "$answers"
  stop || true # The other hosts would wait for the failed one.
  [[ $outcome != refused ]] || refuse "rlx refused its input."
  fail "The job failed."
}

selftest() {
  require_free_hosts installed
  launch selftest "$@" || fail "Could not launch the self-test."
  [[ ! $dry_run ]] || return 0
  watch
  logs || true
  conclude
}

# Starts the job unless it is already running, as after a lost connection.
ensure_launched() {
  answers=$(hosts) || unreachable
  if ! any running; then
    install && launch "$@"
  elif all "[^ ]+ $(digest "$@")"; then
    say "This command is already running. Watching it."
  else
    refuse "Another job is running on $RLX_POD. End it with: pod.sh stop"
  fi
}

run() {
  if [[ $dry_run ]]; then
    create && install && launch "$@"
    if [[ $delete_when_done ]]; then cloud_delete; fi
    return
  fi
  local relaunches=0 status
  create
  while :; do
    if (ensure_launched "$@"); then
      watch
    else
      status=$?
      sleep "$RLX_POLL"
      is_gone || exit "$status"
      outcome=interrupted
    fi
    [[ $outcome == interrupted ]] || break
    ((++relaunches <= RLX_MAX_RELAUNCHES)) || fail "Interrupted $relaunches times. Giving up."
    say "Interrupted. Relaunch $relaunches of at most $RLX_MAX_RELAUNCHES."
    launches=$relaunches
    is_gone || stop || true
    create again
  done
  [[ $outcome == deleted ]] || logs || true
  if [[ $outcome == success && $delete_when_done ]]; then
    cloud_delete || fail "The job finished, but $RLX_POD could not be deleted."
  elif [[ $outcome != deleted ]]; then
    say "$RLX_POD is billed until you run: pod.sh delete"
  fi
  conclude
}

# A host's own disk goes with it, and a relaunch would start again from nothing.
check_workdir_survives() {
  local word workdir='' previous=''
  for word; do
    if [[ $previous == --workdir || $word == --workdir=* ]]; then workdir=${word#--workdir=}; fi
    previous=$word
  done
  case $workdir in
    "" | gs://*) ;;
    /*) say "warning: $workdir survives preemption only if it is a network mount." ;;
    *) refuse "--workdir $workdir is on the hosts' own disks, which preemption erases. Use gs://." ;;
  esac
}

status() {
  if [[ $dry_run ]]; then ask_hosts && return; fi
  local state
  state=$(cloud_state) || fail "gcloud gives no answer about $RLX_POD."
  echo "$RLX_POD $state"
  if [[ $state == ready ]]; then hosts | cut -d ' ' -f 1,2 || unreachable; fi
}

add_setting() {
  local name=${1%%=*} value
  [[ $name =~ ^[A-Za-z_][A-Za-z0-9_]*$ ]] || refuse "--env needs NAME or NAME=VALUE."
  if [[ $1 == *=* ]]; then
    settings+=("$1")
  else
    value=$(printenv "$name") || refuse "--env $name: no such variable is exported here."
    settings+=("$name=$value")
  fi
}

command=${1-}
case $command in
  create | install | selftest | launch | run | status | logs | stop | delete) shift ;;
  -h | --help) usage && exit ;;
  *) refuse "Choose a command: create, install, selftest, launch, run, status, logs, stop, delete." ;;
esac

settings=(RLX_DISTRIBUTED=1 PYTHONUNBUFFERED=1)
if [[ ${RLX_CACHE-} ]]; then settings+=("JAX_COMPILATION_CACHE_DIR=$RLX_CACHE"); fi
lines=40 follow='' delete_when_done='' launches=0
while (($#)); do
  case $command:$1 in
    *:-h | *:--help) usage && exit ;;
    *:--dry-run) dry_run=1 ;;
    selftest:--env | launch:--env | run:--env) add_setting "${2-}" && shift ;;
    run:--delete-when-done) delete_when_done=1 ;;
    logs:--follow) follow=follow ;;
    logs:--lines)
      [[ ${2-} =~ ^[0-9]+$ ]] || refuse "--lines needs a whole number."
      lines=$2 && shift
      ;;
    selftest:--workdir* | launch:[!-]* | run:[!-]*) break ;;
    *) refuse "$command does not take $1. See: pod.sh --help" ;;
  esac
  shift
done
for word; do
  [[ $word != --dry-run ]] || refuse "Put --dry-run right after $command."
done
case $command:$# in
  selftest:0) refuse "selftest needs --workdir DIR, in storage that all hosts share." ;;
  launch:0 | run:0) refuse "$command needs the arguments of rlx: train CONFIG --workdir DIR" ;;
esac
[[ ${RLX_POLL:=30} =~ ^[0-9]+(\.[0-9]+)?$ ]] || refuse "RLX_POLL must be a number of seconds."
[[ ${RLX_GRACE:=300} =~ ^[1-9][0-9]*$ ]] || refuse "RLX_GRACE must be whole seconds, from 1 up."
[[ ${RLX_MAX_RELAUNCHES:=100} =~ ^(0|[1-9][0-9]*)$ ]] || refuse "RLX_MAX_RELAUNCHES must be a count."
cloud_check_settings
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
trap 'exit 130' INT

case $command in
  create)
    cloud_check_hardware
    create
    ;;
  install)
    pack
    require_free_hosts any
    install || fail "The installation failed."
    ;;
  launch)
    require_free_hosts installed
    launch "$@" || fail "Could not launch on every host. End the rest with: pod.sh stop"
    ;;
  run)
    cloud_check_hardware
    check_workdir_survives "$@"
    pack
    run "$@"
    ;;
  delete) cloud_delete ;;
  *) "$command" "$@" ;;
esac
