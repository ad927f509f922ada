#!/usr/bin/env bash
# Fills dist/ with an archive for each target, a Debian package for each Linux one, and their checksums.
# The version is the one that Go takes from git: the commit's tag, or else its time and hash.
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022

fail() { echo "dist.sh: $*" >&2 && exit 1; }

(($#)) || fail "name the targets, such as linux/amd64"
[[ -e .git ]] || fail "this is not a git checkout, and the version comes from git"
[[ $* != *linux/* ]] || command -v dpkg-deb >/dev/null || fail "the Debian packages need dpkg-deb"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
rm -rf dist
mkdir dist "$work/completions"
SOURCE_DATE_EPOCH=$(git log -1 --format=%ct)
export SOURCE_DATE_EPOCH CGO_ENABLED=0

build() { GOOS=${1%/*} GOARCH=${1#*/} go build -trimpath -buildvcs=true -o "$2" ./cmd/tabletd; }

# put MODE FILE PATH copies a file into the package.
put() { mkdir -p "$(dirname "$root/$3")" && install -m "$1" "$2" "$root/$3"; }

package() {
	local arch=$1 from=$2 root=$work/deb-$1 script
	put 755 "$from/tabletd" usr/bin/tabletd
	put 644 deploy/systemd/tabletd.service usr/lib/systemd/system/tabletd.service
	put 644 deploy/systemd/sysusers.conf usr/lib/sysusers.d/tabletd.conf
	put 600 deploy/systemd/tabletd.env etc/default/tabletd
	put 644 deploy/systemd/tabletd.properties etc/tabletd/tabletd.properties
	put 644 "$from/completions/tabletd.bash" usr/share/bash-completion/completions/tabletd
	put 644 "$from/completions/tabletd.zsh" usr/share/zsh/vendor-completions/_tabletd
	put 644 "$from/completions/tabletd.fish" usr/share/fish/vendor_completions.d/tabletd.fish
	put 644 README.md usr/share/doc/tabletd/README.md
	cp -R "$from/docs" "$from/deploy" "$root/usr/share/doc/tabletd"
	put 644 deploy/debian/conffiles DEBIAN/conffiles
	for script in postinst prerm postrm; do put 755 "deploy/debian/$script" "DEBIAN/$script"; done

	# To dpkg, ~ is what - is to Go: it sorts before the release that it leads up to.
	local debian=${version/-/\~} control
	debian=${debian//-/.}
	control=$(<deploy/debian/control)
	control=${control/@VERSION@/$debian}
	control=${control/@ARCH@/$arch}
	control=${control/@SIZE@/$(du -sk "$root" | cut -f1)}
	printf '%s\n' "${control/@MAINTAINER@/"${MAINTAINER:-$(git log -1 --format='%cn <%ce>')}"}" >"$root/DEBIAN/control"
	dpkg-deb --root-owner-group -Zgzip --build "$root" "dist/tabletd_${debian}_$arch.deb" >/dev/null
}

build "$(go env GOHOSTOS)/$(go env GOHOSTARCH)" "$work/tabletd"
version=$("$work/tabletd" version | sed -n 's/^tabletd v\([^,]*\),.*/\1/p')
[[ -n $version ]] || fail "Go found no version in git: build in a clone, not in a linked work tree"
for shell in bash zsh fish; do "$work/tabletd" completion "$shell" >"$work/completions/tabletd.$shell"; done

for target in "$@"; do
	name=tabletd_${version}_${target/\//_}
	mkdir "$work/$name"
	build "$target" "$work/$name/tabletd"
	cp -R "$work/completions" "$work/$name"
	git ls-files -z README.md docs deploy/systemd deploy/prometheus/alerts.yml deploy/grafana/tabletd.json |
		tar --null -T - -cf - | tar --no-same-permissions -C "$work/$name" -xf -
	tar --owner=0 --group=0 --numeric-owner -C "$work" -czf "dist/$name.tar.gz" "$name"
	if [[ $target == linux/* ]]; then package "${target#*/}" "$work/$name"; fi
done
(cd dist && shasum -a 256 -- * >"$work/SHA256SUMS")
mv "$work/SHA256SUMS" dist
ls dist
