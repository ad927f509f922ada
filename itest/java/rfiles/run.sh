#!/usr/bin/env bash
# Exchanges RFiles with Accumulo 1.10.4 and 2.1.4: each reads and seeks in
# tabletd's, and tabletd reads theirs. Arguments go to `go test`.
# Hadoop's zstd needs Linux with libzstd.so.1.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
for tool in go java javac jar mvn; do
	command -v "$tool" >/dev/null || {
		echo "run.sh: $tool is not installed" >&2
		exit 1
	}
done
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
native_jar=/hadoop-apache-

# prepare compiles against one release, and exports its class path.
prepare() {
	local major=${1%%.*} jars
	MAVEN_OPTS="${MAVEN_OPTS:-} -XX:TieredStopAtLevel=1" mvn --batch-mode --quiet --file "$here/pom.xml" \
		-Daccumulo.version="$1" -Dmdep.outputFile="$work/jars" \
		org.apache.maven.plugins:maven-dependency-plugin:3.6.1:build-classpath >&2
	jars=$(tr : '\n' <"$work/jars" | grep -v "$native_jar" | paste -sd:)
	javac -J-XX:TieredStopAtLevel=1 --release 17 -proc:none -d "$work/$1" -cp "$jars" "$here"/*.java "$here/accumulo$major/Opener.java"
	export "ACCUMULO${major}_CLASSPATH=$work/$1:$jars"
}

prepare 1.10.4
prepare 2.1.4
native=nativelib/Linux-$(uname -m | sed s/x86_64/amd64/)
(cd "$work" && jar --extract --file "$(tr : '\n' <jars | grep "$native_jar")" "$native/libhadoop.so")
LIBHADOOP_DIR=$work/$native go test -C "$here/../../.." -tags java -count 1 -run TestExchangeWithAccumulo ./internal/rfile "$@"
