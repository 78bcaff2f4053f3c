#!/usr/bin/env bash
# A nightly job whose readers never see a half-made result.
#
#   workflows/nightly.sh FOLDER INPUT... [options of folkrec run]
#
# Readers use FOLDER/current/store.zarr and FOLDER/current/lists.parquet. Each night is made beside them,
# and `current` is switched in one step once it is complete. After a failure, the same command resumes.
# Needs GNU mv and flock.
set -euo pipefail
folder=${1:?usage: nightly.sh FOLDER INPUT... [options]}
shift
mkdir -p "$folder"
exec 9>"$folder/.lock"
flock --wait 5 9 || { echo "Another nightly job is running in $folder." >&2; exit 1; }

if [[ ! -d $folder/next ]]; then
    night=$(mktemp --directory "$folder/night-$(date +%F)-XXXX")
    chmod --reference="$folder" "$night"
    ln --symbolic --force --no-dereference "${night##*/}" "$folder/next"
fi
# Input that changed after a failed night is refused (status 2). Nobody reads `next`, so it then starts afresh.
run() { folkrec run "$@" --out "$folder/next/store.zarr" --export "$folder/next/lists.parquet"; }
if [[ -e $folder/next/store.zarr ]]; then
    run "$@" || { [[ $? == 2 ]] && rm -r "$folder/next/store.zarr" && run "$@"; }
else
    run "$@"
fi
folkrec inspect "$folder/next/store.zarr" --verify >&2

previous=$(readlink "$folder/current" || true)
mv --no-target-directory "$folder/next" "$folder/current"

# The night before stays, for readers that are still in it.
for night in "$folder"/night-????-??-??-????; do
    if [[ ${night##*/} != "$previous" && ! $night -ef $folder/current ]]; then rm -r "$night"; fi
done
