#!/usr/bin/env bash
# Tests the kit's runner on stand-ins for its programs. The argument names the test.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
kit="$scratch/a kit" out="$scratch/an out"
mkdir -p "$kit/bin" "$scratch/path"
cp "$here"/../../tools/kit/* "$kit"
for name in describe sheaf_bench time_ops ppo sac fit embedded {cuda,ops,nn,tensor,tensordict,files,capture,onnx,data,parallel}_test; do
  ln -s "$here/stand_in.sh" "$kit/bin/$name"
done
for name in python3 compute-sanitizer nvidia-smi; do ln -s "$here/stand_in.sh" "$scratch/path/$name"; done
unset CUDA_VISIBLE_DEVICES PYTHON
export PATH=$scratch/path:$PATH PACKAGES=$scratch/packages

# run_with FAULT STATUS [ARGUMENTS]
run_with() {
  local status=0
  FAULT=$1 "$kit/run" "${@:3}" || status=$?
  ((status == $2)) || { echo "the status is $status, not $2" && exit 1; }
}

reports() {
  for pattern in "$@"; do grep -qE "$pattern" "$out/report.txt" || { echo "the report lacks: $pattern" && exit 1; }; done
}

PassesWhenAllRan() {
  run_with none 0 "$out"
  reports '^Driver: 1.2.3' '^Verdict: PASSED\. .*more GPUs' ^{smoke,train,tests,nccl,bench,ops,sanitizer}': ok'
  [[ $(ls "$out") == $'logs.tar.gz\nreport.txt' && $(tar -tzf "$out/logs.tar.gz") == *sanitizer-racecheck.log* ]]
}

GoesOnAfterACrash() {
  run_with crash 1 "$out"
  reports 'ops_test: 1 passed, 1 failed.*SIGSEGV' '^ +Suite.First/cuda' 'ok +nn_test' '^nccl: ok' '^Verdict: FAILED'
  run_with race 1 "$out"
  reports 'FAILED +racecheck' 'ok +memcheck'
  run_with crash-at-exit 1 "$out" sanitizer
  reports 'FAILED +memcheck'
  run_with no-learning 1 "$out"
  reports 'FAILED +PPO learns' '^tests: ok'
}

GoesOnAfterAHang() {
  SHEAF_KIT_SECONDS=20 run_with hang 1 "$out" tests nccl
  reports 'ops_test: 1 passed, 1 failed.*time limit' 'ok +nn_test' '^nccl: ok' '^Verdict: FAILED'
}

TellsSlowFromHung() {
  SHEAF_KIT_SECONDS=9 run_with slow 3 "$out" tests
  reports 'NOT RUN +ops_test: the time ran out after 1 had passed' 'ok +nn_test'
  SHEAF_KIT_SECONDS=3 run_with slow 3 "$out" sanitizer
  reports 'NOT RUN +racecheck: the time ran out'
  SHEAF_KIT_SECONDS=3 run_with slow-overrun 1 "$out" sanitizer
  reports 'FAILED +memcheck: it reported a fault'
}

NamesWhatDidNotRun() {
  run_with no-cublas 3 "$out"
  reports '^smoke: NOT RUN, since cuBLAS is missing' '^Verdict: INCOMPLETE'
  run_with no-nccl 3 "$out"
  reports '^NCCL: MISSING' '^Verdict: INCOMPLETE.*: nccl\.'
  run_with no-collective 3 "$out"
  reports '^Verdict: INCOMPLETE.*: nccl\.'
  run_with no-torch 3 "$out"
  reports 'NOT RUN +beside PyTorch: it has no PyTorch' '^Verdict: INCOMPLETE.*: bench ops\.'
  run_with broken-sanitizer 3 "$out"
  reports 'could not start the tests' '^Verdict: INCOMPLETE.*: sanitizer\.'
  run_with skip 3 "$out"
  reports '^Verdict: INCOMPLETE.*: tests\.'
  run_with none 3 "$out" bench smoke
  reports '^Verdict: INCOMPLETE.*: train tests nccl ops sanitizer\.'
  rm "$kit/bin/sac"
  run_with none 3 "$out"
  reports 'there is no sac' '^Verdict: INCOMPLETE.*: train\.'
}

NeedsAGpu() {
  run_with no-gpu 3 "$out"
  reports '^smoke: NOT RUN, since there is no usable GPU' '^Verdict: INCOMPLETE'
}

Rehearses() {
  run_with none 0 --rehearse "$out"
  [[ $(head -n 1 "$out/report.txt") == *"no GPU was used"* ]]
  reports '^GPUs: 0' '^sanitizer: ok' '^Verdict: INCOMPLETE.*rehearsal'
}

FindsNvidiasLibraries() {
  mkdir -p "$PACKAGES"/nvidia/{nccl,cudnn}/lib "$scratch/toolkit/lib64"
  touch "$PACKAGES/nvidia/nccl/lib/libnccl.so.2" "$scratch/toolkit/lib64/libcublas.so.13"
  CUDA_HOME=$scratch/toolkit LD_LIBRARY_PATH=/first run_with none 3 "$out" smoke
  reports "^Library path: /first:$scratch/toolkit/lib64:(.*:)?$PACKAGES/nvidia/nccl/lib$"
}

RefusesBadArguments() {
  [[ $(run_with none 2 "$out" smoek 2>&1) == *'no stage "smoek"; there are smoke'* ]]
  [[ $(run_with none 2 --rehearsal "$out" 2>&1) == *'no flag "--rehearsal"'* ]]
  [[ $(run_with none 2 smoke 2>&1) == *'folder for the report comes first'* ]]
  [[ $(run_with none 2 "$kit/run/out" 2>&1) == *'cannot write to the folder'* ]]
  [[ ! -e $out ]]
}

"$1"
