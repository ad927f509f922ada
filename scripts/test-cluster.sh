#!/bin/sh
# Runs the tests that have the build tag cluster, which `make test` leaves out.
# Arguments go to `go test`.
set -eu
cd "$(dirname "$0")/.."

# Other modules, such as bench, are not this one's to run.
files=$(go list -tags cluster -f '{{.ImportPath}}' ./... | sed 's/^tabletd/./' | while read -r package; do
	grep -ls '^//go:build cluster' "$package"/*_test.go || true
done)
[ -n "$files" ] || { echo "no test has the tag cluster" >&2 && exit 1; }
packages=$(printf '%s\n' "$files" | sed 's#/[^/]*$##' | sort -u)
tests=$(printf '%s\n' "$files" | xargs sed -n 's/^func \(Test[^(]*\)(.*/\1/p' | sort -u | paste -s -d '|' -)

# shellcheck disable=SC2086
exec go test -tags cluster -count 1 -run "^($tests)\$" "$@" $packages
