# shellcheck shell=bash disable=SC2034,SC2154  # Part of `run`, whose variables it shares.
# Runs steps under time limits, and keeps the report. A step is one program. Its outcome is ok, NOT RUN or FAILED, and a
# stage's is the worst of its steps'.

failed=() not_run=() for_more_gpus=0

open_report() {
  if ! mkdir -p -- "$1" || ! : >"$1/report.txt"; then die "cannot write to the folder \"$1\""; fi
  out=$(realpath -- "$1")
  work=$(mktemp -d -t sheaf-kit.XXXXXX) || die "cannot make a temporary folder; set TMPDIR"
  logs=$work/logs stage=start
  mkdir "$logs"
  pack_logs
  trap 'rm -rf "$work"' EXIT
  trap interrupt HUP INT TERM
  # The report goes on if the terminal's pipe closes.
  trap : PIPE
}

say() {
  printf '%s\n' "$1" >>"$out/report.txt"
  printf '%s\n' "$1" 2>/dev/null
}

quote() { while IFS= read -r line; do say "            $line"; done; }

pack_logs() { tar -czf "$out/logs.tar.gz" -C "$work" logs; }

interrupt() {
  jobs -p | while read -r job; do kill "$job"; done
  say "$stage: interrupted"
  not_run+=("the end of $stage and all after it")
  pack_logs
  is_interrupted=true close_report
}

close_report() {
  local verdict=PASSED code=0 detail=""
  if ((${#not_run[@]})); then verdict=INCOMPLETE code=3 detail=" Not run in full: ${not_run[*]}."; fi
  if is_rehearsal; then
    verdict=INCOMPLETE detail=" This was a rehearsal, with no GPU.$detail"
    ${is_interrupted:-false} || code=0
  fi
  if ((${#failed[@]})); then verdict=FAILED code=1 detail=" Failed: ${failed[*]}.$detail"; fi
  if ((for_more_gpus > 0)); then detail+=" Tests that need more GPUs than this machine has: $for_more_gpus."; fi
  say ""
  say "Verdict: $verdict.$detail It took $SECONDS s."
  exit $code
}

skip_stage() {
  say ""
  say "$stage: NOT RUN, since $1"
  not_run+=("$stage")
}

run_stage() {
  local start=$SECONDS
  stage_outcome=ok stage_end=$((SECONDS + limit)) step_limit=$limit
  # A step that is stopped at its time limit has hung if it wrote nothing for this long.
  longest_silence=$((limit < 80 ? limit / 4 : 20))
  say ""
  say "== $stage, with a limit of $limit s"
  "stage_$stage"
  say "$stage: $stage_outcome, in $((SECONDS - start)) s"
  case $stage_outcome in
    FAILED) failed+=("$stage") ;;
    INCOMPLETE) not_run+=("$stage") ;;
  esac
  pack_logs
}

# So that a step that hangs leaves time for the others.
share_among_steps() { step_limit=$(((limit + 1) / 2)); }

# record OUTCOME TITLE [DETAIL]
record() {
  say "$(printf '  %-9s %s%s' "$1" "$2" "${3:+: $3}")"
  if [[ $1 == FAILED ]]; then stage_outcome=FAILED; fi
  if [[ $1 == "NOT RUN" && $stage_outcome == ok ]]; then stage_outcome=INCOMPLETE; fi
}

# has_program TITLE PROGRAM
has_program() {
  [[ -x $bin/$2 ]] && return
  record "NOT RUN" "$1" "there is no $2"
  return 1
}

# A status of our own, for a step that the time left no room for, or that was still at work when it ran out.
no_time=200

# start_step TITLE SECONDS COMMAND...: starts it in the background, for no longer than the stage has left.
start_step() {
  local left=$((stage_end - SECONDS))
  log=$logs/$stage-${1// /-}.log
  echo "+ ${*:3}" >>"$log"
  if ((left <= 0 || $2 <= 0)); then
    (exit $no_time) &
  else
    timeout --kill-after=2 $(($2 < left ? $2 : left)) "${@:3}" >>"$log" 2>&1 </dev/null &
  fi
}

# await_step TITLE JOB: sets `log` and `status`.
await_step() {
  log=$logs/$stage-${1// /-}.log
  # Without bash's own line on a crash.
  wait "$2" 2>/dev/null
  status=$?
  if ((status == 124 && $(date +%s) - $(stat -c %Y "$log") < longest_silence)); then status=$no_time; fi
}

run_step() {
  start_step "$@"
  await_step "$1" $!
}

explain_status() {
  case $status in
    124) echo "hung, and was stopped at its time limit" ;;
    "$no_time") echo "the time ran out" ;;
    137) echo "killed, at its time limit or for memory" ;;
    129 | 1[3-5][0-9]) echo "crashed with SIG$(kill -l "$status")" ;;
    *) echo "exit status $status" ;;
  esac
}

record_status() {
  case $status in
    0) record ok "$1" ;;
    "$no_time") record "NOT RUN" "$1" "$(explain_status)" ;;
    *)
      record FAILED "$1" "$(explain_status)"
      tail -n 3 "$log" | cut -c 1-300 | quote
      ;;
  esac
}

# tests_in_log MARK: the tests that GoogleTest has marked so, less its summary.
tests_in_log() { sed -nE "s/^\[ *$1 *\] ([^ ,]+)(,.*)?( \([0-9]+ ms\))$2$/\1/p" "$log"; }
started_tests() { tests_in_log RUN '?'; }
ended_tests() { tests_in_log "$1" ''; }

# run_tests TITLE PROGRAM FILTER: after a test that crashes or hangs, starts the program again for the rest.
run_tests() {
  local filter=$3 started count=0 worst=0
  has_program "$1" "$2" || return
  [[ $filter == *-* ]] || filter+=-
  while true; do
    run_step "$1" "$step_limit" "${with_nvidia[@]}" "$bin/$2" --gtest_color=no --gtest_filter="$filter"
    ((worst = worst ? worst : status))
    mapfile -t started < <(started_tests)
    ((status > 1 && status != no_time && ${#started[@]} > count)) || break
    filter+=$(printf ':%s' "${started[@]:count}")
    count=${#started[@]}
  done
  status=$worst
  record_tests "$1"
}

record_tests() {
  local passed skipped few_gpus bad counts
  passed=$(ended_tests OK | wc -l)
  skipped=$(ended_tests SKIPPED | wc -l)
  few_gpus=$(grep -cE '^needs (two|[2-9]) GPUs' "$log")
  mapfile -t bad < <(started_tests | grep -vxFf <(ended_tests OK && ended_tests SKIPPED))
  counts="$passed passed, ${#bad[@]} failed, $skipped skipped"
  if ((status == no_time)) && [[ -z $(ended_tests FAILED) ]]; then
    record "NOT RUN" "$1" "the time ran out after $passed had passed"
  elif ((${#bad[@]})); then
    record FAILED "$1" "$counts; $(explain_status)"
    printf '%s\n' "${bad[@]:0:10}" | quote
  elif ((status != 0)); then
    record_status "$1"
  elif ((passed + skipped == 0)); then
    record "NOT RUN" "$1" "the program has no such tests"
  elif is_rehearsal; then
    record ok "$1" "$counts"
  elif ((passed == 0 || skipped > few_gpus)); then
    record "NOT RUN" "$1" "$counts"
  else
    record ok "$1" "$counts"
    ((for_more_gpus += few_gpus))
  fi
}
