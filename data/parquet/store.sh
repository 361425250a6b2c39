#!/usr/bin/env bash
# Prints C++ that defines the names at the end of reader.h, for the reader's shared library.
#
#   store.sh PATCHELF LIBRARY
set -euo pipefail

copy=$(mktemp)
trap 'rm -f "$copy"' EXIT
# Without the build's folders, so that an installed program takes Arrow from beside its own libraries.
"$1" --remove-rpath --output "$copy" "$2"

echo '#include "data/parquet/reader.h"'
echo "const char* const lockstep::kParquetLibrary = \"$("$1" --print-needed "$2" | grep libparquet)\";"
echo 'constexpr char kBytes[] ='
od -An -v -tx1 "$copy" | sed 's/ /\\x/g; s/.*/"&"/'
echo ';'
echo 'const std::string_view lockstep::kStoredParquetReader(kBytes, sizeof(kBytes) - 1);'
