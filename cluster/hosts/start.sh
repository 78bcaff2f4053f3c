#!/usr/bin/env bash
# On one host:    start.sh scheduler KEYS HOST:PORT
# On each other:  start.sh worker KEYS HOST:PORT [options of dask worker, such as --nthreads 8 --memory-limit 16GiB]
# KEYS is a copy of the folder that make-keys.sh made, and HOST:PORT is the scheduler's.
set -euo pipefail
role=$1 keys=$2 address=$3
shift 3
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=true
common=(--tls-ca-file "$keys/cert.pem" --tls-cert "$keys/cert.pem" --tls-key "$keys/key.pem"
    --protocol tls --no-dashboard --dashboard-address 127.0.0.1:0)
if [[ $role == scheduler ]]; then
    exec dask scheduler --host "${address%:*}" --port "${address##*:}" "${common[@]}" "$@"
fi
exec dask worker "tls://$address" "${common[@]}" "$@"
