# Builds the rig and the plugin for it. The scripts beside this source it, after setting `python`.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
work=$root/target/rig

cargo build --release --locked --manifest-path="$root/Cargo.toml" --target-dir="$work" \
    --package=pjrt-rocm --package=pjrt-rocm-rig --features=pjrt-rocm/nvptx
rm -rf "$work/python"
cp -r "$root/python" "$work/python"
cp --remove-destination "$work/release/libpjrt_rocm.so" "$work/python/pjrt_rocm/"

# Runs Python with that plugin.
on_rig() {
    PYTHONPATH=$work/python:$root/examples PJRT_ROCM_HIP_LIBRARY=$work/release/libpjrt_rocm_rig.so JAX_PLATFORMS=rocm "$python" "$@"
}
