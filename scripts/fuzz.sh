#!/bin/sh
# Runs every fuzz target in turn, each for a time (5s) or a count (2000x).
# `go test -fuzz` takes only one target at once.
set -eu

limit=${1:?usage: fuzz.sh TIME|COUNTx}
cd "$(dirname "$0")/.."

packages=$(go list -f '{{.Dir}}' ./...)
printf '%s\n' "$packages" | while read -r package; do
	for target in $(grep -hs '^func Fuzz' "$package"/*_test.go | sed 's/^func //; s/(.*//'); do
		echo "$target in .${package#"$PWD"}"
		# Shrinking each new input could otherwise take a minute, whatever the limit.
		go test -run '^$' -fuzz "^$target\$" -fuzztime "$limit" -fuzzminimizetime 20x "$package"
	done
done
