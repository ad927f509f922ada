#!/usr/bin/env bash
# Installs tabletd from a fresh clone of HEAD in each way that docs/install.md gives, and uses it outside the clone.
# All of it happens in a temporary directory. Besides what `make dist` needs, it needs dpkg, curl, zsh, fish and
# systemd's programs; systemd need not be running.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
server=
trap '[[ -z $server ]] || kill "$server"; rm -rf "$work"' EXIT
trap 'echo "check-install.sh: line $LINENO failed: $BASH_COMMAND" >&2' ERR
set -o errtrace
cd "$work"

# With the settings of `make dist`, the three builds share one compilation.
export CGO_ENABLED=0 GOFLAGS=-trimpath
unset "${!TABLETD_@}"
readonly root=$work/root free_ports="--listen 127.0.0.1:0 --http-listen 127.0.0.1:0"

# expect CODE TEXT COMMAND... wants that exit code, and the text among what the command prints.
expect() {
	local printed code=0
	printed=$("${@:3}" 2>&1) || code=$?
	[[ $code == "$1" && $printed == *"$2"* ]] && return
	printf '%s\nwant exit code %s and "%s", got %s and:\n%s\n' "${*:3}" "$1" "$2" "$code" "$printed" >&2
	return 1
}

start() {
	local ready
	rm -f ready && mkfifo ready
	"$@" >ready 2>serve.log &
	server=$!
	read -r -t 60 ready <ready || { cat serve.log >&2 && false; }
	IFS='"' read -r _ _ _ TABLETD_SERVER _ _ _ http _ <<<"$ready"
	export TABLETD_SERVER
}

stop() {
	local stopping=$server
	server=
	kill "$stopping"
	wait "$stopping"
}

# main_job PROGRAM DATA_DIR SERVE... breaks and repairs a table, and restores the backup that it took meanwhile.
main_job() {
	local tabletd=$1 data=$2 cells=$'row1 info:color []\tgreen\nrow2 info:color []\tblue'
	start "${@:3}"
	local -x TABLETD_PASSWORD
	TABLETD_PASSWORD=$(<"$data/root-password")
	"$tabletd" create events
	"$tabletd" put events row1 info color green
	"$tabletd" config set --table events --force table.class.loader.context=missing
	expect 3 'unload refused' "$tabletd" unload events
	curl --silent --show-error --noproxy '*' --max-time 60 --output metrics "http://$http/metrics"
	grep -q '^tabletd_minc_failed_total{reason="context",table="events"} [1-9]' metrics
	"$tabletd" put events row2 info color blue
	expect 0 'Backed up' "$tabletd" backup "$data.backup"
	"$tabletd" config unset --table events table.class.loader.context
	"$tabletd" unload events
	"$tabletd" load events
	expect 0 "$cells" "$tabletd" scan events
	stop

	mv "$data" "$data.old"
	expect 0 Restored "$tabletd" restore "$data.backup" --data-dir "$data"
	start "${@:3}"
	expect 0 "$cells" "$tabletd" scan events
	"$tabletd" config unset --table events table.class.loader.context
	stop
}

in_root() {
	dpkg --root="$root" --log="$work/dpkg.log" --path-include='*' \
		--force-script-chrootless --force-not-root --force-depends "$@" >dpkg.out 2>&1 || { cat dpkg.out >&2 && false; }
}

check_unit() {
	local complaints
	sed "s#=/usr/bin/#=$root/usr/bin/#" "$1" >tabletd.service
	complaints=$(systemd-analyze verify ./tabletd.service 2>&1) # it exits with 0 after a mere warning
	[[ -z $complaints ]] || { echo "$complaints" >&2 && false; }
	systemd-analyze security --offline=true --threshold=15 ./tabletd.service | tail -n 1
}

# Each shell completes a subcommand and a flag, with the script that the package gave it.
check_completions() {
	local share=$root/usr/share line
	for line in 'config uns:unset' 'backup copy --allow-d:--allow-damage'; do
		expect 0 "${line#*:}" bash -c 'source "$0"; COMP_WORDS=($1); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _tabletd; echo "$COMPREPLY"' \
			"$share/bash-completion/completions/tabletd" "tabletd ${line%:*}"
		expect 0 "${line#*:}" env HOME="$work" fish --no-config -c 'source $argv[1]; complete -C $argv[2]' \
			"$share/fish/vendor_completions.d/tabletd.fish" "tabletd ${line%:*}"
		expect 0 "${line#*:}" timeout 60 zsh -f -c 'zmodload zsh/zpty; zpty shell zsh -f -i
			zpty -w shell "fpath=($0 \$fpath); autoload compinit; compinit -D -u; tabletd() { echo ran=\$@; exit }"
			zpty -w shell "$1"; zpty -r shell printed "*ran=[a-z]*"$'\''\n'\''; echo ${printed##*ran=}' \
			"$share/zsh/vendor-completions" "tabletd ${line%:*}"$'\t'
	done
}

echo '--- a fresh clone: make dist, and go install'
git clone --quiet "$checkout" tabletd
arch=$(go env GOHOSTARCH)
make --silent -C tabletd dist DIST_TARGETS="linux/$arch"
GOBIN=$work/bin go -C tabletd install ./cmd/tabletd
mv tabletd/dist dist

echo '--- another module embeds the server'
mkdir app
cp tabletd/examples/embed/embed_test.go app
(
	cd app
	go mod init example.com/app 2>/dev/null
	eval "$(grep -A1 '^go mod edit' ../tabletd/docs/embedding.md)"
	expect 0 '--- PASS' go test -v -vet=off -count=1 .
)
rm -rf tabletd

echo '--- the installed command'
# shellcheck disable=SC2086
main_job bin/tabletd tabletd-data bin/tabletd serve $free_ports

echo '--- the archive and the package'
(cd dist && shasum --check --quiet SHA256SUMS)
tar -xzf dist/*.tar.gz
mkdir -p "$root/var/lib/dpkg"
in_root --install dist/*.deb
cmp tabletd_*/tabletd "$root/usr/bin/tabletd"
expect 1 'not a dynamic executable' env LC_ALL=C ldd "$root/usr/bin/tabletd"
expect 0 "$(git -C "$checkout" rev-parse --short=12 HEAD)" go version -m "$root/usr/bin/tabletd"
grep -q '^tabletd:' "$root/etc/passwd"
unit=$root/usr/lib/systemd/system/tabletd.service
check_unit "$unit"
check_completions
read -ra service <<<"$(sed -n "/^ExecStart=/ { s/^ExecStart=/ /; s# /# $root/#g; s/\$TABLETD_FLAGS/$free_ports/; p }" "$unit")"
main_job "$root/usr/bin/tabletd" "$root/var/lib/tabletd" "${service[@]}"

echo '--- an upgrade keeps the settings, and a purge keeps the data'
echo tserver.memory.maps.max=1G >>"$root/etc/tabletd/tabletd.properties"
in_root --install dist/*.deb
grep -q '=1G$' "$root/etc/tabletd/tabletd.properties"
in_root --purge tabletd
[[ ! -e $root/usr/bin/tabletd && ! -e $root/etc/tabletd ]]
bin/tabletd check --data-dir "$root/var/lib/tabletd"
