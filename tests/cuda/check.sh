#!/usr/bin/env bash
# Checks the CUDA back end on this machine's GPUs.
#
#   check.sh [STAGE...]
#
# With no stage named, all run, in the order below. Each is a process of its own with a time limit,
# and only `ranks` needs MPI. The logs and summary.txt go to the folder that OUT names, or to a new
# one. LIMIT, in seconds, replaces every stage's limit.
#
# Exits with 0 if all that ran passed, 1 if a stage failed or timed out, and 77 if there is no GPU.
set -uo pipefail

# Each stage's name, limit in seconds, and purpose.
stages='kernels 120 The kernels against fp64
ops 90 Every op against the CPU
training 180 Small models against the CPU, and in both modes
same-bits 120 GPT-2 124M in bf16: static against eager, by cmp
against-cpu 300 GPT-2 124M in fp32 and bf16: the loss and the norm against the CPU
gpt2 60 The time of a step of GPT-2 124M
gpt2-kernels 60 Its kernels against their bounds
llama 180 The time of a step of a Llama of 1B
llama-kernels 120 Its kernels against their bounds
gpt2-torch 300 The same step in PyTorch, eager and compiled
llama-torch 480 The same step in PyTorch, eager and compiled
sanitizer 480 The kernels under compute-sanitizer
ranks 300 NCCL: several GPUs against one'

here=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
readonly SKIPPED=77

# The CUDA libraries may be the toolkit's, or those that came with PyTorch. Only our programs get
# that path.
ours() {
  local libraries=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}${CUDA_HOME:-/usr/local/cuda}/lib64 wheels folder
  wheels=$(python3 -c 'import nvidia; print(*nvidia.__path__)' 2>/dev/null)
  for folder in ${wheels:+"$wheels"/*/lib}; do libraries+=:$folder; done
  LD_LIBRARY_PATH=$libraries LOCKSTEP_PROGRAM=$here/bin/lockstep LOCKSTEP_CACHE=$scratch/cache \
    TEST_TMPDIR=$scratch/ "$@"
}

# A line for the summary.
result() { echo "RESULT $*"; }

# cases FILTER [COMMAND...]: at least one must run.
cases() {
  ours "${@:2}" "$here/bin/on_gpu" --gtest_filter="$1" | tee "$scratch/cases" || return
  result "$(grep -c '^\[ *OK \]' "$scratch/cases") cases passed, and $(grep -c ': Skipped' "$scratch/cases") were skipped"
  grep -q '^\[ *OK \]' "$scratch/cases"
}

# train PROGRAM MODEL STEPS OUTPUT FLAG...: on random tokens, some of them far more frequent than others.
train() {
  local config='{"model_type": "gpt2"}' batch=16 length=1024
  if [[ $2 == llama ]]; then
    config='{"model_type": "llama", "num_hidden_layers": 16, "hidden_size": 2048, "intermediate_size": 8192,
      "num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256, "tie_word_embeddings": true}'
    batch=4 length=2048
  fi
  echo "$config" >"$scratch/model.json"
  awk -v rows=$((batch * $3)) -v n=$length 'BEGIN { srand(1); for (r = 0; r < rows; ++r) {
    printf "{\"input_ids\": [1"; for (i = 1; i < n; ++i) printf ",%d", 50257 ^ rand() - 1; print "]}" } }' \
    >"$scratch/rows.jsonl"
  local run=(--device=cuda --max_steps="$3" --output_dir="$scratch/$4")
  [[ $1 == lockstep ]] || run=() # The program that times kernels chooses these itself.
  ours "$here/bin/$1" train --task=causal_lm --config_name="$scratch/model.json" "${run[@]}" \
    --train_file="$scratch/rows.jsonl" --max_seq_length=$length --per_device_train_batch_size=$batch \
    --logging_steps=1 --weight_decay=0.01 "${@:5}"
}

# logged OUTPUT KEY
logged() { sed -n "s/.*\"$2\": \([0-9.e+-]*\).*/\1/p" "$scratch/$1/metrics.jsonl"; }

median_step() {
  logged "$1" step_s | tail -n +3 | sort -g |
    awk '{ seconds[NR] = $1 } END { printf "%.2f ms a step", 1000 * seconds[int((NR + 1) / 2)] }'
}

against_cpu() {
  local precision flag tolerance key
  for precision in --bf16=false:0.001 --bf16:0.03; do
    flag=${precision%:*} tolerance=${precision#*:}
    for device in cuda cpu; do
      train lockstep gpt2 2 $device --device=$device --per_device_train_batch_size=2 --overwrite_output_dir "$flag" || return
    done
    for key in loss grad_norm; do
      result "$flag $key, on the GPU and on the CPU: $(logged cuda $key | xargs), $(logged cpu $key | xargs)"
      paste <(logged cuda $key) <(logged cpu $key) | awk -v most="$tolerance" \
        'NF == 2 && $2 > 0 && ($1 / $2 - 1) ^ 2 <= most ^ 2 { ++near } END { exit near != 2 }' || return
    done
  done
}

time_pytorch() {
  if ! python3 -c 'import torch, transformers' 2>/dev/null; then
    result "PyTorch or Transformers is not installed"
    return $SKIPPED
  fi
  for peer in eager compile; do
    python3 "$here/peers.py" $peer "$1" "$scratch" --threads=4 || return
    result "$peer: $(median_step .)"
  done
}

sanitize() {
  local sanitizer
  if ! sanitizer=$(PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin command -v compute-sanitizer); then
    result "compute-sanitizer is not installed"
    return $SKIPPED
  fi
  cases 'On/*' "$sanitizer" --error-exitcode=1 --tool=memcheck &&
    cases 'On/Products.*Attention*:On/Fused.ANorms*' "$sanitizer" --error-exitcode=1 --tool=racecheck
}

run_stage() {
  case $1 in
    kernels) cases 'On/*' ;;
    ops) cases 'All/OpOnGpu.*' ;;
    training) cases 'All/Model.*:OnGpu.*' ;;
    ranks) cases 'All/Ranks.*:TwoRanks.*' ;;
    same-bits)
      train lockstep gpt2 3 static --bf16 && train lockstep gpt2 3 eager --bf16 --mode=eager &&
        cmp "$scratch"/{static,eager}/model.safetensors
      ;;
    against-cpu) against_cpu ;;
    gpt2 | llama)
      for mode in static eager; do
        train lockstep "$1" 12 out --bf16 --mode=$mode --overwrite_output_dir || return
        result "$mode: $(median_step out)"
      done
      ;;
    *-kernels) train on_gpu "${1%-*}" 3 out --bf16 | sed 's/^/RESULT /' ;;
    gpt2-torch) time_pytorch gpt2-124m-gpu ;;
    llama-torch) time_pytorch llama-1b-gpu ;;
    sanitizer) sanitize ;;
  esac
}

if [[ ${1:-} == --run-stage ]]; then
  scratch=$3
  run_stage "$2"
  exit
fi

read -ra chosen <<<"${*:-$(cut -d' ' -f1 <<<"$stages" | xargs)}"
for stage in "${chosen[@]}"; do
  cut -d' ' -f1 <<<"$stages" | grep -qxF -- "$stage" && continue
  if [[ $stage != --help && $stage != -h ]]; then
    echo "There is no stage '$stage'. --help lists them."
    exit 1
  fi
  sed -n '2,/^set/ s/^# \?//p' "$here/check.sh"
  printf '\n%s\n%s\n' "Each stage, its limit and its purpose:" "$stages"
  exit 0
done

logs=${OUT:-$(mktemp -d)}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$logs" && : >"$logs/summary.txt" || exit 1
say() { echo "$*" | tee -a "$logs/summary.txt"; }

ours timeout -k 5 60 "$here/bin/on_gpu" --gtest_filter=OnGpu.DropsTheSameElementsAsTheCpu \
  >"$logs/start.log" 2>&1
if grep -q ': Skipped' "$logs/start.log"; then
  say "SKIPPED: $(grep -m1 -A1 ': Skipped' "$logs/start.log" | tail -n 1)"
  exit $SKIPPED
fi
say "GPUs: $(nvidia-smi --query-gpu=name,driver_version --format=csv,noheader 2>&1 | xargs)"

failed=0
for stage in "${chosen[@]}"; do
  limit=${LIMIT:-$(awk -v name="$stage" '$1 == name { print $2 }' <<<"$stages")}
  start=$SECONDS
  folder=$(mktemp -d -p "$scratch")
  timeout -k 5 "$limit" "$here/check.sh" --run-stage "$stage" "$folder" >"$logs/$stage.log" 2>&1 </dev/null
  status=$?
  rm -rf "$folder"
  if ((status == 0)); then
    say "$stage: passed in $((SECONDS - start)) s"
  elif ((status == SKIPPED)); then
    say "$stage: skipped"
  else
    failed=1
    if ((SECONDS - start >= limit)); then
      say "$stage: FAILED, timed out after $limit s"
    else
      say "$stage: FAILED with status $status"
    fi
    tail -n 12 "$logs/$stage.log" | grep -v ^RESULT | sed 's/^/  > /' | tee -a "$logs/summary.txt"
  fi
  sed -n 's/^RESULT /  /p' "$logs/$stage.log" | tee -a "$logs/summary.txt"
done
echo "The summary and the logs are in $logs."
exit $failed
