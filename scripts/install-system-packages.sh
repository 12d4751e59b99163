#!/usr/bin/env bash
# Installs the system's packages that are missing for `build` or for `test`. Where it cannot, it says what to install.
set -euo pipefail
missing=()

# need PACKAGE COMMAND...: the package is missing unless the command succeeds.
need() { "${@:2}" >/dev/null 2>&1 || missing+=("$1"); }
any_file() { for pattern; do compgen -G "$pattern" && return; done; }
has_archive() { [ -f "$(c++ -print-file-name="$1")" ]; }
has_llvm_archive() {
    for config in ${LLVM_CONFIG:-llvm-config-22 /usr/lib/llvm-22/bin/llvm-config llvm-config}; do
        [[ $("$config" --version) = 22.* && -f $("$config" --libdir)/$1 ]] && return
    done
}

case ${1:-} in
build)
    if ! command -v cargo >/dev/null; then
        echo "pjrt-rocm is built with Rust 1.90 or later, and cargo was not found. Install it with rustup." >&2
        exit 1
    fi
    need g++ has_archive libstdc++.a
    need llvm-22-dev has_llvm_archive libLLVMCore.a
    need liblld-22-dev has_llvm_archive liblldELF.a
    need zlib1g-dev has_archive libz.a
    need libzstd-dev has_archive libzstd.a
    need rocm-device-libs any_file "${ROCM_DEVICE_LIB_PATH:-/opt/rocm/amdgcn/bitcode}/ocml.bc" \
        '/usr/lib*/amdgcn/bitcode/ocml.bc' '/usr/lib/*/amdgcn/bitcode/ocml.bc' \
        '/usr/lib/llvm-*/lib/clang/*/amdgcn/bitcode/ocml.bc'
    ;;
test)
    need clang-22 command -v clang-22
    need clang-tools-22 command -v clang-offload-bundler-22
    need lld-22 command -v ld.lld-22
    need libclang-22-dev any_file '/usr/lib/llvm-*/lib/libclang.so'
    need libucx0 any_file '/usr/lib*/libucp.so.0' '/usr/lib/*/libucp.so.0'
    need protobuf-compiler command -v protoc
    need libprotobuf-dev any_file /usr/include/google/protobuf/any.proto
    ;;
*)
    echo "usage: $0 build|test" >&2
    exit 2
    ;;
esac
[ ${#missing[@]} -gt 0 ] || exit 0

as_root=(env DEBIAN_FRONTEND=noninteractive)
[ "$(id -u)" = 0 ] || as_root=(sudo "${as_root[@]}")
if command -v apt-get >/dev/null; then
    echo "Installing ${missing[*]}"
    "${as_root[@]}" apt-get update -qq || true
    "${as_root[@]}" apt-get install -y -qq --no-install-recommends "${missing[@]}" && exit 0
fi
cat >&2 <<END
These packages are missing, and could not be installed: ${missing[*]}
On Debian or Ubuntu, add the repository of apt.llvm.org if there is no LLVM 22, and run:

    sudo apt-get install ${missing[*]}

Elsewhere, install what corresponds to them. LLVM_CONFIG can name LLVM 22's llvm-config, and ROCM_DEVICE_LIB_PATH the
folder that holds ocml.bc.
END
# The tests that need a missing tool are skipped, and say so.
[ "$1" = test ]
