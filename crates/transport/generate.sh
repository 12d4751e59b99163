#!/usr/bin/env bash
# Writes the bindings from RCCL's and UCX's own headers. Needs libclang, and Debian's libucx-dev.
# Usage: generate.sh RCCL_H, where RCCL_H is the rccl.h of ROCm or of Debian's librccl-dev.
set -euo pipefail
rccl=${1:?usage: $0 RCCL_H}
here=$(dirname "$(realpath "$0")")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

tools=$here/../../target/tools
cargo install --quiet --debug --locked --root "$tools" bindgen-cli@0.72.1
# generate HEADER FOLDER TABLE [OPTIONS]
generate() {
    "$tools/bin/bindgen" "$1" --output "$here/src/$2/bindings.rs" --dynamic-loading "$3" --dynamic-link-require-all \
        --rust-edition 2024 --rust-target 1.85 --no-doc-comments --no-layout-tests --no-prepend-enum-name \
        --no-derive-debug --ctypes-prefix ::std::ffi "${@:4}" -- -I "$work"
    rustfmt --edition 2024 "$here/src/$2/bindings.rs"
}

# Of HIP's headers, rccl.h needs only the type of a stream.
mkdir "$work/hip"
printf '#include <stddef.h>\n#include <stdint.h>\ntypedef struct ihipStream_t *hipStream_t;\n' >"$work/hip/hip_runtime.h"
touch "$work/hip/hip_fp16.h"
generate "$rccl" rccl Functions --allowlist-var 'NCCL_(VERSION_CODE|UNIQUE_ID_BYTES)' \
    --allowlist-function 'nccl(GetVersion|GetUniqueId|GetErrorString|GetLastError|GroupStart|GroupEnd|Send|Recv)' \
    --allowlist-function 'nccl(CommInitRankConfig|CommGetAsyncError|CommAbort|AllGather|AllReduce|ReduceScatter)'

generate /usr/include/ucp/api/ucp.h ucx Functions --allowlist-var 'UCP_API_M(AJ|IN)OR' \
    --allowlist-type 'ucp_(feature|params_field|worker_params_field|ep_params_field|op_attr_t)' \
    --opaque-type sockaddr \
    --allowlist-function 'ucp_(init_version|config_read|config_release|ep_create|tag_send_nbx|tag_recv_nbx)' \
    --allowlist-function 'ucp_worker_(create|get_address|release_address|progress)' \
    --allowlist-function 'ucp_request_(check_status|cancel|free)|ucs_status_string'
