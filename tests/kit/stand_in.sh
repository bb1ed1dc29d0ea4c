#!/usr/bin/env bash
# Plays each program that the kit runs, by the name that it is called by. FAULT says what goes wrong.

one_test() {
  [[ $arguments != *":$1"* ]] || return 0
  echo "[ RUN      ] $1"
  case "${0##*/} $1 $FAULT" in
    "ops_test Suite.First/cuda crash") kill -SEGV $$ ;;
    "ops_test Suite.First/cuda hang") sleep 1000 ;;
    "ops_test Suite.Second/cuda slow") while sleep 0.2; do echo "still at work"; done ;;
    "compute-sanitizer Suite.First/cuda slow") sleep 1000 ;;
    "compute-sanitizer Suite.First/cuda slow-overrun") echo "========= Invalid __global__ read" && sleep 1000 ;;
    "ops_test Suite.First/cuda skip") printf 'needs a GPU\n[  SKIPPED ] %s (0 ms)\n' "$1" ;;
    "parallel_test Suite.First/cuda "*) printf 'needs 2 GPUs\n[  SKIPPED ] %s (0 ms)\n' "$1" ;;
    *) echo "[       OK ] $1 (1 ms)" ;;
  esac
}

arguments=$*
case ${0##*/} in
  describe)
    if [[ $FAULT == no-gpu || ${CUDA_VISIBLE_DEVICES-0} == "" ]]; then echo "GPUs: 0 (none)"; else echo "GPUs: 1"; fi
    if [[ $FAULT == no-nccl ]]; then echo "NCCL: MISSING: libnccl.so.2"; fi
    if [[ $FAULT == no-cublas ]]; then echo "cuBLAS: MISSING: libcublas.so.13"; fi
    echo "Library path: $LD_LIBRARY_PATH"
    ;;
  *_test)
    if [[ $FAULT == no-collective && $arguments == *=Nccl* ]]; then exit; fi
    one_test Suite.First/cuda
    one_test Suite.Second/cuda
    ;;
  sheaf_bench) printf 'add/8/cuda/real_time 1 us\nadd/8/cpu/real_time 1 us\n' ;;
  python3)
    if [[ $1 == -c ]]; then echo "$PACKAGES"; fi
    if [[ $1 != -c && $FAULT == no-torch ]]; then echo "it has no PyTorch" && exit 3; fi
    ;;
  compute-sanitizer)
    [[ $SHEAF_GPU_CACHE == off ]] || exit 2
    [[ $FAULT == broken-sanitizer ]] || one_test Suite.First/cuda
    if [[ $FAULT =~ broken-sanitizer|crash-at-exit ]]; then echo "========= Error: process didn't terminate successfully"; fi
    [[ $FAULT != race || $2 != racecheck ]]
    ;;
  nvidia-smi) echo 1.2.3 ;;
  *)
    if [[ $FAULT == no-learning ]]; then echo "Evaluation return: -1200.0"; else echo "Evaluation return: -150.0"; fi
    printf 'Usage: it\nHeld-out log-likelihood: -1.9\nSaved it\n'
    ;;
esac
