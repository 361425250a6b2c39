#!/usr/bin/env bash
# Trains a small byte-level GPT on Lockstep's manual, and prints a sample.
# The model goes to out/tiny_gpt. Arguments are further flags for `lockstep train`.
set -euo pipefail

out=${TEST_TMPDIR:-${BUILD_WORKING_DIRECTORY:-$PWD}}/out/tiny_gpt

trainer/lockstep train \
  --config_name="$PWD/examples/tiny_gpt_config.json" --tokenizer_name=bytes \
  --task=causal_lm --train_file="$PWD/docs/*.md" \
  --per_device_train_batch_size=16 --max_steps=500 --learning_rate=4e-3 --warmup_steps=30 \
  --logging_steps=100 --output_dir="$out" --overwrite_output_dir "$@"

trainer/lockstep generate --model_name_or_path="$out" \
  --prompt="The " --max_new_tokens=300 --temperature=0.6
