#!/bin/sh
# Open MPI's mpirun, wherever the archive was unpacked. Each host needs it at the same path.
root=$(dirname "$(dirname "$(readlink -f "$0")")")
export OPAL_PREFIX="$root" PRTE_PREFIX="$root" PMIX_PREFIX="$root"
exec "$root/bin/mpirun" "$@"
