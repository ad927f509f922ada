#!/usr/bin/env bash
# Plays the scenario in src/ through the Java client of Accumulo's proxy 1.10.4.
#
#   run.sh             against tabletd. The transcript must be accumulo.txt, with
#                      the lines of differences.txt in place of their namesakes.
#   run.sh --accumulo  against Accumulo 1.10.4, to rewrite accumulo.txt. It takes
#                      15 minutes, and needs Linux, root, and Java 8 in JAVA8_HOME.
#   run.sh --exports   plays no scenario: tabletd and Accumulo, 1.10.4 and 2.1.4, import
#                      each other's export of a table. It needs what --accumulo does.
#
# With KEEP=1 the work directory stays; errors.txt in it has each error's text.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
password=secret # the one that the proxy gives its MiniAccumuloCluster

# Accumulo listens on every interface and starts processes of its own, so it gets
# a network with only loopback, and a process tree that dies with unshare.
isolated=(unshare --net --uts --pid --mount-proc --kill-child
	sh -c 'ip link set lo up && hostname localhost && echo isolated && exec "$@"' sh)

fail() {
	echo "run.sh: $*" >&2
	exit 1
}

classpath() {
	mvn --batch-mode --quiet --file "$here/pom.xml" --activate-profiles "$1" -Dmdep.outputFile="$work/$1.classpath" \
		org.apache.maven.plugins:maven-dependency-plugin:3.6.1:build-classpath >&2
}

compile_scenario() {
	classpath client
	javac --release 17 -d "$work/classes" -cp "$(cat "$work/client.classpath")" "$here"/src/*.java
}

# await runs a test until it passes, while the server lives, for up to 2 minutes.
await() {
	for _ in $(seq 1200); do
		"$@" && return
		kill -0 "$server" 2>/dev/null || break
		sleep 0.1
	done
	cat "$work/server.log" >&2
	fail "the server did not start"
}

# play takes the port, the pause after a change of settings, and a command to run under.
play() {
	"${@:3}" java -XX:TieredStopAtLevel=1 -cp "$work/classes:$(cat "$work/client.classpath")" Scenario "$1" "$password" "$2" \
		>"$work/transcript.txt" 2>"$work/errors.txt" && return
	tail -n 20 "$work/errors.txt" "$work/server.log" >&2
	fail "the scenario stopped early"
}

expected() {
	awk -F ': ' '
		NR == FNR { if (!/^(#|$)/) ours[$1] = $0; next }
		($1 in ours) && ours[$1] != $0 { print ours[$1]; delete ours[$1]; next }
		{ print }
		END { for (step in ours) print "differences.txt names no difference: " step }
	' "$here/differences.txt" "$here/accumulo.txt"
}

against_tabletd() {
	compile_scenario
	go build -C "$here/../.." -o "$work/tabletd" ./cmd/tabletd
	TABLETD_ROOT_PASSWORD=$password "$work/tabletd" serve --data-dir "$work/data" \
		--listen 127.0.0.1:0 --http-listen 127.0.0.1:0 >"$work/addresses" 2>"$work/server.log" &
	server=$!
	await grep -qs '}' "$work/addresses"
	play "$(sed -E 's/.*"thrift": *"[^"]*:([0-9]+)".*/\1/' "$work/addresses")" 0
	expected | diff -U0 --label expected --label tabletd - "$work/transcript.txt" || fail "the transcript differs"
	echo "ok: $(grep -c '' "$work/transcript.txt") steps, of which $(grep -Ecv '^(#|$)' "$here/differences.txt") differ from Accumulo on purpose"
}

accumulo_listens() { nsenter --target "$server" --net ss -Hltn 'sport = 42424' | grep -q .; }

against_accumulo() {
	compile_scenario
	classpath server
	cat >"$work/proxy.properties" <<-'END'
		useMiniAccumulo=true
		port=42424
		protocolFactory=org.apache.thrift.protocol.TCompactProtocol$Factory
		tokenClass=org.apache.accumulo.core.client.security.tokens.PasswordToken
	END
	"${isolated[@]}" "$JAVA8_HOME/bin/java" -Djava.io.tmpdir="$work" -cp "$(cat "$work/server.classpath")" \
		org.apache.accumulo.proxy.Proxy -p "$work/proxy.properties" >"$work/server.log" 2>&1 &
	server=$!
	await grep -qs '^isolated$' "$work/server.log"
	await accumulo_listens
	play 42424 250 nsenter --target "$server" --net
	cp "$work/transcript.txt" "$here/accumulo.txt"
}

# Accumulo 2.1.4 is the benchmark's.
exchange_exports() {
	export JAVA_TOOL_OPTIONS='-XX:TieredStopAtLevel=1 -XX:-UsePerfData' # every JVM here is short-lived
	classpath server
	mvn --batch-mode --quiet --file "$here/../../bench/accumulo/pom.xml" -Dwork="$work/bench" dependency:build-classpath >&2
	javac --release 8 -proc:none -d "$work/classes" -cp "$(cat "$work/server.classpath")" "$here/exports/Exports.java"
	go test -C "$here/.." -c -tags java -o "$work/itest"
	ACCUMULO1_JAVA=$JAVA8_HOME/bin/java ACCUMULO1_CLASSPATH=$work/classes:$(cat "$work/server.classpath") \
		ACCUMULO2_JAVA=java ACCUMULO2_CLASSPATH=$work/classes:$(cat "$work/bench/classpath") TMPDIR=$work \
		"${isolated[@]}" "$work/itest" -test.v -test.run '^TestExportsCrossToAndFromAccumulo$' &
	server=$!
	wait "$server" || fail "the exchange failed"
}

clean_up() {
	if [[ -n $server ]]; then
		kill -KILL "$server" 2>/dev/null || true
		wait "$server" 2>/dev/null || true
	fi
	if [[ -n ${KEEP:-} ]]; then echo "kept $work" >&2; else rm -rf "$work"; fi
}

case "$*" in
"") action=against_tabletd tools=(go) ;;
--accumulo) action=against_accumulo tools=("${JAVA8_HOME:?must name a Java 8 runtime}/bin/java" unshare nsenter ip ss) ;;
--exports) action=exchange_exports tools=("${JAVA8_HOME:?must name a Java 8 runtime}/bin/java" unshare ip go) ;;
*) fail "usage: run.sh [--accumulo | --exports]" ;;
esac
for tool in java javac mvn "${tools[@]}"; do
	command -v "$tool" >/dev/null || fail "$tool is not installed"
done

work=$(mktemp -d) server=
trap clean_up EXIT
"$action"
