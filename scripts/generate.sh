#!/bin/sh
# Regenerates thrift/proxy and thrift/admin from the IDL.
# Needs the Thrift compiler 0.22: $THRIFT, or `thrift` on the path.
set -eu

cd "$(dirname "$0")/.."
raw=$(mktemp -d)
trap 'rm -rf "$raw"' EXIT

for name in proxy admin; do
	"${THRIFT:-thrift}" -nowarn -out "$raw" \
		--gen go:skip_remote,package_prefix=tabletd/thrift/ "thrift/$name.thrift"
	go run ./thrift/internal/tune "$raw/$name/$name.go" "thrift/$name/$name.go"
done
