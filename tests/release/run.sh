#!/usr/bin/env bash
# The checks that take too long for CI. Run them all before a release; on two cores that takes about two hours.
#
#   tests/release/run.sh [CHECK...]
#
# two_hosts needs root. real_models downloads models, and needs a `python3` with torch,
# transformers, sentencepiece, protobuf, peft, trl and sentence-transformers. gguf needs the same, and
# llama.cpp's `llama-server` on the PATH. wheel downloads a model and PyTorch.
# shellcheck disable=SC2329  # The checks are called by their names.
set -uo pipefail

cd "$(dirname "${BASH_SOURCE[0]}")/../.." || exit 1

# Takes a target, its cases and the count of trials. A target's own filter would overrule --test_filter.
trials() { ./bazelw test "$1" --test_arg="--gtest_filter=$2" --test_env=TRIALS="$3" --test_timeout=7200; }
random_layouts() { trials "//tests/ranks:on_$1_ranks" 'RandomLayouts*' "$2"; }

check_random() {
  trials //tests:faults_test 'Kills.AtRandom*' 100 &&
    random_layouts 2 100 && random_layouts 3 50 && random_layouts 4 300 && random_layouts 8 550 &&
    trials //tests:ops_test 'RandomGraphs*' 5000
}

check_real_models() {
  ./bazelw build //trainer:lockstep //tests/reference:all &&
    tests/reference/compare_hub_models.py distilbert/distilgpt2 google-bert/bert-base-uncased \
      google-t5/t5-small HuggingFaceTB/SmolLM2-135M-Instruct FacebookAI/{,xlm-}roberta-base \
      distilbert/distilbert-base-uncased dslim/bert-base-NER answerdotai/ModernBERT-base \
      ibm-granite/granite-3.1-1b-a400m-instruct &&
    tests/reference/compare_encoder_tasks.py &&
    tests/reference/compare_chat_templates.py &&
    tests/reference/compare_fine_tuning.py
}

check_gguf() {
  ./bazelw build //trainer:lockstep //tests/reference:probe && tests/reference/compare_gguf.py
}

check_archive() { tests/release/archive.sh; }
check_wheel() { tests/release/wheel.sh; }
check_workspace() { tests/release/workspace.sh; }
check_two_hosts() { ./bazelw build //trainer:lockstep && tests/ranks/two_hosts.sh; }
check_fuzzers() { tests/fuzz/run.sh; }

units=(//{core,data,distributed,eager,io,kernels,nn,static}/... //tests:serving_test)
check_asan() { ./bazelw test --config=asan "${units[@]}"; }
check_tsan() { ./bazelw test --config=tsan "${units[@]}"; }

all=(random real_models gguf archive wheel workspace two_hosts fuzzers asan tsan)
checks=("${@:-${all[@]}}")
for check in "${checks[@]}"; do
  declare -F "check_$check" >/dev/null || { echo "There is no check '$check'; choose from: ${all[*]}" >&2 && exit 2; }
done

results=()
status=0
for check in "${checks[@]}"; do
  if "check_$check"; then results+=("$check: passed"); else results+=("$check: FAILED") && status=1; fi
done
printf '%s\n' "${results[@]}"
exit $status
