# shellcheck shell=bash disable=SC2034,SC2154  # Part of `run`, whose variables it shares.
# Finds what the kit does not carry, and writes the report's head.

# Sets `python`, `sanitizer`, and `with_nvidia`, the prefix for a command that needs NVIDIA's libraries. Only sheaf's
# programs get it, so that PyTorch keeps to its own copies.
find_tools() {
  local toolkits=() packages=() folder nvcc path=${LD_LIBRARY_PATH:-}
  python=$(command -v "${PYTHON:-python3}" || command -v "${PYTHON:-python}")
  nvcc=$(command -v nvcc) && nvcc=$(realpath "$nvcc")
  for folder in "${CUDA_HOME:-}" "${CUDA_PATH:-}" "${nvcc%/bin/nvcc}" /usr/local/cuda* /opt/cuda; do
    if [[ -d $folder ]]; then toolkits+=("$folder"); fi
  done
  if [[ -n $python ]]; then
    mapfile -t packages < <(timeout 20 "$python" -c 'import sys; print(*filter(None, sys.path), sep="\n")' </dev/null)
  fi

  local folders=()
  for folder in "${toolkits[@]}"; do folders+=("$folder"/lib64 "$folder"/lib); done
  for folder in "${packages[@]}"; do folders+=("$folder"/nvidia/*/lib); done
  for folder in "${folders[@]}"; do
    local libraries=("$folder"/libcublas.so.* "$folder"/libnccl.so.*)
    [[ -e ${libraries[0]} || -e ${libraries[-1]} ]] || continue
    folder=$(realpath "$folder")
    [[ :$path: == *":$folder:"* ]] || path+=${path:+:}$folder
  done
  with_nvidia=(env LD_LIBRARY_PATH="$path")

  sanitizer=$(command -v compute-sanitizer)
  for folder in "${toolkits[@]}"; do
    if [[ -z $sanitizer && -x $folder/bin/compute-sanitizer ]]; then sanitizer=$folder/bin/compute-sanitizer; fi
  done
}

# Sets `gpus` too. It is empty if CUDA gave no answer, and the stages then find out for themselves.
describe_machine() {
  local line
  find_tools
  {
    date -u '+Date: %F %T UTC'
    if [[ -f $kit/build.txt ]]; then cat "$kit/build.txt"; fi
    echo "Host: $(sed -n 's/^model name\s*: //p' /proc/cpuinfo | head -n 1), $(nproc) cores, $(uname -srm)"
    is_rehearsal || timeout -k 1 8 nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null |
      sed -n '1s/^/Driver: /p'
    timeout -k 1 30 "${with_nvidia[@]}" "$bin/describe" || echo "The program that describes the GPUs ended with status $?"
    echo "Python: ${python:-MISSING}"
    echo "compute-sanitizer: ${sanitizer:-MISSING}"
  } >"$logs/machine.log" 2>&1 </dev/null
  while IFS= read -r line; do say "$line"; done <"$logs/machine.log"
  gpus=$(sed -n 's/^GPUs: \([0-9]*\).*/\1/p' "$logs/machine.log")
  pack_logs
}

# lacks LIBRARY: a rehearsal needs none of NVIDIA's.
lacks() { ! is_rehearsal && grep -q "^$1: MISSING" "$logs/machine.log"; }
