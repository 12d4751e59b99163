#!/usr/bin/env bash
# Writes src/bindings.rs from the header of XLA's FFI in the jaxlib wheel. Needs libclang (Debian: libclang-dev).
set -euo pipefail
here=$(dirname "$(realpath "$0")")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

python3 -m pip download --quiet --no-deps --only-binary :all: --python-version 3.12 --dest "$work" jaxlib==0.12.2
header=jaxlib/include/xla/ffi/api/c_api.h
unzip -q "$work"/jaxlib-*.whl -d "$work" $header

tools=$here/../../target/tools
cargo install --quiet --debug --locked --root "$tools" bindgen-cli@0.72.1
"$tools/bin/bindgen" "$work/$header" --output "$here/src/bindings.rs" --rust-edition 2024 --rust-target 1.85 \
    --no-doc-comments --no-layout-tests --no-prepend-enum-name --no-derive-debug --with-derive-default \
    --ctypes-prefix ::std::ffi --allowlist-type 'XLA_FFI_.*' --allowlist-var 'XLA_FFI_.*' -- -x c++
rustfmt --edition 2024 "$here/src/bindings.rs"
