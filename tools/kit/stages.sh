# shellcheck shell=bash disable=SC2034,SC2154  # Part of `run`, whose variables it shares.
# What each stage runs, on a GPU and in a rehearsal.

stage_smoke() {
  run_tests "first steps" cuda_test "Each/Smoke.*/$back_end"
}

stage_train() {
  local learned='^Evaluation return: -(1[0-9]|[0-9])?[0-9]\.' where=(--devices "$back_end:0" --out "$work/runs")
  share_among_steps
  run_example "PPO learns Pendulum" "$learned" ppo "${where[@]}"
  run_example "SAC learns Pendulum" "$learned" sac "${where[@]}"
  if is_rehearsal; then
    run_example "the CUDA simulator starts" '^Usage: ' embedded "${where[@]}" --help
  else
    run_example "SAC learns in a CUDA simulator" "$learned" embedded "${where[@]}"
  fi
  run_example "a policy fits a file" '^Held-out log-likelihood: -1\.[89]' fit "${where[@]}" \
    "$bin/fixtures/files/demonstrations.npz" --obs obs --action action --steps 150
}

stage_tests() {
  local program elsewhere='Each/Smoke.*:Nccl*'
  share_among_steps
  # A rehearsal may be where NVIDIA's libraries are not. The report's head names those that are missing.
  if is_rehearsal; then elsewhere+=':Libraries.*'; fi
  run_tests cuda_test cuda_test "*-$elsewhere"
  for program in {ops,nn,tensor,tensordict,files,capture,onnx,data}_test; do run_tests "$program" "$program" "*/$back_end"; done
}

stage_nccl() {
  share_among_steps
  if lacks NCCL; then
    record "NOT RUN" collectives "NCCL is missing"
    return
  fi
  run_tests collectives cuda_test 'Nccl*'
  run_tests "replicas and ranks" parallel_test "*/$back_end"
  if is_rehearsal || ((gpus > 1)); then
    run_example "PPO runs on two devices" '^Saved ' ppo --devices "$back_end:0,$back_end:1" --steps 8192 --out "$work/runs"
  fi
}

stage_bench() {
  local seconds=0.1
  if is_rehearsal; then seconds=0.01; fi
  has_program benchmarks sheaf_bench || return
  # Files and large trees are left out: they time the host, and slowly.
  run_step benchmarks $((limit / 2)) "${with_nvidia[@]}" "$bin/sheaf_bench" --benchmark_color=false \
    --benchmark_min_time="$seconds" --benchmark_filter="-^(load_|gather/|edit_|recorded_|mask/)|/$other_back_end/"
  if ((status == 0)) && { grep -q 'ERROR OCCURRED' "$log" || ! grep -q "/$back_end/" "$log"; }; then status=1; fi
  record_status benchmarks
  grep -E "^Benchmark |/$back_end/" "$log" | sed -E 's|/real_time||; s/ +/ /g' | quote

  if [[ -z $python ]]; then
    record "NOT RUN" "beside PyTorch" "there is no Python"
    return
  fi
  # It says nothing while it compiles.
  longest_silence=$((limit / 3))
  run_step "beside PyTorch" "$limit" "$python" -B -u "$kit/peers/beside_torch.py" "$back_end" "$work" \
    "${with_nvidia[@]}" "$bin/sheaf_bench"
  if ((status == 3)); then
    record "NOT RUN" "beside PyTorch" "$(tail -n 1 "$log")"
  elif ((status == no_time)) && grep -q '| FAILED' "$log"; then
    record FAILED "beside PyTorch"
  else
    record_status "beside PyTorch"
  fi
  grep -E '^(\||PyTorch .* on |JAX is )' "$log" | quote
}

stage_ops() {
  local pattern='^(network|even)$'
  if is_rehearsal; then pattern='^(MinAtar encoder|gelu)$'; fi
  has_program "every op" time_ops || return
  if [[ -z $python ]]; then
    record "NOT RUN" "every op" "there is no Python"
    return
  fi
  # Its table grows in a file of its own, among the logs.
  longest_silence=$((budget + 60))
  run_step "every op" "$limit" "$python" -B -u "$kit/peers/ops.py" "$back_end" "$logs" "$pattern" "${with_nvidia[@]}" "$bin/time_ops"
  rm -f "$logs/case.safetensors"
  if ((status == 3)); then record "NOT RUN" "every op" "$(tail -n 1 "$log")"; else record_status "every op"; fi
  grep '^|' "$log" | quote
}

# Each tool is many times slower than a plain run, so they work side by side.
stage_sanitizer() {
  local tool small tools=(memcheck initcheck racecheck synccheck) filter='Kernels.*:Each/Smoke.*' needs_cuda=yes
  # A bad index must not reach outside its tensor. It does leave an element unwritten, which initcheck would report.
  local -A also=([memcheck]=':Faults.*') jobs
  has_program compute-sanitizer cuda_test || return
  if [[ -z $sanitizer ]]; then
    record "NOT RUN" compute-sanitizer "it is neither on PATH nor in a CUDA Toolkit"
    SHEAF_GPU_CACHE=off run_tests "its tests by themselves" cuda_test "$filter"
    return
  fi
  if is_rehearsal; then needs_cuda=no; fi
  # One test can take long here, and an earlier stage has shown whether it hangs.
  longest_silence=$((budget + 60))
  for tool in "${tools[@]}"; do
    # racecheck is the slowest by far, and looks within one block at a time.
    if [[ $tool == racecheck ]]; then small=(SHEAF_TEST_FEW_BLOCKS=1); else small=(); fi
    # Some tests make calls fail on purpose.
    start_step "$tool" "$limit" "${with_nvidia[@]}" SHEAF_GPU_CACHE=off "${small[@]}" "$sanitizer" --tool "$tool" \
      --error-exitcode 1 --report-api-errors no --require-cuda-init "$needs_cuda" \
      "$bin/cuda_test" --gtest_color=no --gtest_filter="$filter${also[$tool]:-}"
    jobs[$tool]=$!
  done
  for tool in "${tools[@]}"; do
    await_step "$tool" "${jobs[$tool]}"
    if ((status == no_time)) && grep -qE '^=+ (Invalid |Uninitialized |Barrier error|Error: Race|Host API)' "$log"; then
      record FAILED "$tool" "it reported a fault, and then the time ran out"
    elif grep -q 'Device not supported' "$log"; then
      record "NOT RUN" "$tool" "compute-sanitizer does not support this device"
    elif [[ -z $(started_tests) ]]; then
      record "NOT RUN" "$tool" "compute-sanitizer could not start the tests"
      tail -n 3 "$log" | cut -c 1-300 | quote
    else
      # It can exit with 0 when its program has crashed.
      if ((status == 0)) && grep -q "didn't terminate successfully" "$log"; then status=1; fi
      record_tests "$tool"
    fi
  done
}

# run_example TITLE PATTERN PROGRAM [FLAGS]: its output must have a line like PATTERN.
run_example() {
  has_program "$1" "$3" || return
  run_step "$1" "$step_limit" "${with_nvidia[@]}" "$bin/$3" "${@:4}"
  if ((status == 0)) && ! grep -qE "$2" "$log"; then
    record FAILED "$1" "it ran, but did not give the expected result"
  else
    record_status "$1"
  fi
  grep -E '^(Evaluation return|Speed|Held-out log-likelihood):|graph launch$' "$log" | quote
}
