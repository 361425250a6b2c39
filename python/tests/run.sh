#!/usr/bin/env bash
# Installs the wheel into a virtual environment, and runs pytest there.
#
#   run.sh PYTHON WHEEL [PYTEST_ARGUMENT...]
set -euo pipefail

export HOME=$TEST_TMPDIR PYTHONDONTWRITEBYTECODE=1
venv=$TEST_TMPDIR/venv
"$(readlink -f "$1")" -m venv --system-site-packages --without-pip "$venv"
"$venv/bin/python" -m pip install --quiet --no-index --no-cache-dir "$2"
export PATH=$venv/bin:$PATH
exec python -m pytest -p no:cacheprovider --basetemp="$TEST_TMPDIR/t" --junitxml="$XML_OUTPUT_FILE" \
  --tb=short "${@:3}"
