#!/usr/bin/env bash
# Makes the Debian package of a build folder whose prefix is /usr, and prints its path.
set -euo pipefail

source=$(cd "$(dirname "$0")/../.." && pwd)
cd "$1"
umask 022
rm -rf debian ./*.deb

# dpkg-shlibdeps expects the layout of a source package.
root=$PWD/debian/polylora
meson install --no-rebuild --quiet --strip --destdir "$root"
install -d "$root/DEBIAN"
install -D -m 644 -t "$root/usr/share/doc/polylora" "$source"/{README,CHANGELOG}.md
install -D -m 644 -t "$root/usr/share/doc/polylora/docs" "$source"/docs/*
touch debian/control
depends=$(dpkg-shlibdeps -O "$root/usr/bin/polylora" "$root"/usr/lib/*/libpolylora.so.*.*)

version=$("$root/usr/bin/polylora" --version | cut -d ' ' -f 2)
architecture=$(dpkg --print-architecture)
cat >"$root/DEBIAN/control" <<END
Package: polylora
Version: $version
Architecture: $architecture
Maintainer: The polylora project
Section: science
Priority: optional
Installed-Size: $(du -sk "$root/usr" | cut -f 1)
Depends: ${depends#shlibs:Depends=}, ca-certificates
Description: serves one language model with many LoRA adapters
 A gRPC and HTTP worker that runs batches in which every row has its own
 adapter. With the C library, its header and the protocol's definition.
END
echo 'activate-noawait ldconfig' >"$root/DEBIAN/triggers"

package=$PWD/polylora_${version}_$architecture.deb
dpkg-deb --build --root-owner-group "$root" "$package" >&2
echo "$package"
