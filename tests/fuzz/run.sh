#!/usr/bin/env bash
# Runs libFuzzer, with AddressSanitizer and UBSan, on each parser: as many at once as there are cores.
#
#   tests/fuzz/run.sh [SECONDS [TARGET...]]
#
# The corpus, the log and any failing input of a target stay in Lockstep's cache, under fuzz/.
set -euo pipefail

cd "$(dirname "${BASH_SOURCE[0]}")/../.."
seconds=${1:-300}
targets=("${@:2}")
((${#targets[@]})) || targets=(safetensors checkpoint program_file program_text tokenizer rows chat_template adapter_config)
gcc=$(third_party/conda/install.sh third_party/conda/build.yml)
clang=$(third_party/conda/install.sh third_party/conda/fuzz.yml)
work=$(dirname "$gcc")/fuzz
triple=$(uname -m)-conda-linux-gnu

# Clang, with the standard library and the linker of the usual build.
mkdir -p "$work"
cat >"$work/clang" <<END
#!/bin/sh
exec $clang/bin/clang-22 --no-default-config --target=$triple --gcc-toolchain=$gcc \
  --sysroot=$gcc/$triple/sysroot -B$gcc/bin -Qunused-arguments "\$@"
END
chmod +x "$work/clang"
./bazelw --output_base="$work/bazel" --max_idle_secs=10 build --config=fuzz \
  --repo_env=CC="$work/clang" --symlink_prefix="$work/" //tests/fuzz:fuzzer

fuzz() {
  local folder=$work/$1
  mkdir -p "$folder/corpus"
  if FUZZ_TARGET=$1 FUZZ_FOLDER=$folder "$work/bin/tests/fuzz/fuzzer" -max_total_time="$seconds" \
    -timeout=10 -malloc_limit_mb=512 -artifact_prefix="$folder/" "$folder/corpus" >"$folder/log" 2>&1; then
    echo "$1: clean. $(tail -n 1 "$folder/log")"
  else
    echo "$1: FAILED; see $folder/log"
    return 1
  fi
}
export -f fuzz
export work seconds ASAN_SYMBOLIZER_PATH=$clang/bin/llvm-symbolizer
# shellcheck disable=SC2016
printf '%s\n' "${targets[@]}" | xargs -P "$(nproc)" -n 1 bash -c 'fuzz "$0"'
