#!/usr/bin/env bash
# Usage: build.sh FOLDER [PIP]. Fetches XGrammar and builds it there, for meson's -Dxgrammar=FOLDER.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$(dirname "$1")"
work=$(mktemp -d "$1.XXXXXX")
trap 'rm -rf "$work"' EXIT

"${2:-pip}" download --quiet --no-deps --require-hashes --dest "$work" \
    -r "$here/../../../requirements/xgrammar.txt"
mkdir "$work/source"
tar -xf "$work"/xgrammar-*.tar.gz -C "$work/source" --strip-components=1

# Each patch has a test in tests/constraints/test_xgrammar.c.
for patch in "$here"/patches/*.patch; do
    patch --quiet --force --fuzz=0 --strip=1 --directory="$work/source" --input="$patch"
done

# It is linked into libpolylora.so too, which must not export it. The worker takes over its logging.
(
    cd "$work/source"
    find cpp -name '*.cc' -not -path 'cpp/tvm_ffi/*' -print0 | xargs -0 ls -S |
        xargs -P "$(nproc)" -I {} "${CXX:-c++}" -std=c++17 -O2 -w -DNDEBUG -fPIC -fvisibility=hidden \
            -DXGRAMMAR_LOG_CUSTOMIZE=1 -DXGRAMMAR_ENABLE_CPPTRACE=0 \
            -Iinclude -I3rdparty/picojson -I3rdparty/dlpack/include -c {} -o {}.o
    find cpp -name '*.o' -print0 | xargs -0 ar qcs libxgrammar.a
    find cpp -name '*.o' -delete
    { cat NOTICE LICENSE && sed '/\*\//q' 3rdparty/picojson/picojson.h; } >xgrammar-licenses.txt
)

# Another build may have finished first.
mv -T "$work/source" "$1" 2>/dev/null || [[ -f $1/libxgrammar.a ]]
