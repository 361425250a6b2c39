#!/usr/bin/env bash
# The archive takes nothing from where it was built. tests/release/archive.sh checks more.
set -euo pipefail

root=$TEST_TMPDIR/lockstep
tar -xzf tools/dist/lockstep.tar.gz -C "$TEST_TMPDIR"
outside=$(ldd "$root"/bin/{lockstep,mpirun} "$root"/lib/liblockstep*.so |
  awk -v root="$root/" '$2 == "=>" && index($3, root) != 1 && $3 !~ "^(/usr)?/lib(64)?/"')
if [[ -n $outside ]] && ! grep -q libcudart <<<"$outside"; then
  echo "These are not in the archive: $outside"
  exit 1
fi
if ldd "$root/lib/liblockstep_runtime.so" | grep -E 'libmpi|libcurl|libzstd|libarrow'; then exit 1; fi
if ldd "$root/bin/lockstep" | grep -E 'libparquet|libarrow'; then exit 1; fi
[[ -e $root/include/runtime/program.h && ! -e $root/include/ops/core/storage.h ]]
grep -q '^openmpi-.*: BSD' "$root/share/doc/lockstep/third-party.txt"

model=tests/reference/data/models/gpt2
env -i "$root/bin/lockstep" train --nproc=2 --model_name_or_path=$model --max_steps=2 \
  --train_file=$model/rows.jsonl --cache_dir="$TEST_TMPDIR" --output_dir="$TEST_TMPDIR/out"
[[ -s $TEST_TMPDIR/out/model.safetensors ]]
env -i "$root/bin/lockstep" tokenize --config_name=tests/reference/data/embedding --task=classification \
  --train_file=tests/reference/data/files/rows.parquet --cache_dir="$TEST_TMPDIR" | grep -c input_ids | grep -qx 6
