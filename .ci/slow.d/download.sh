# shellcheck shell=bash disable=SC2154 # .ci/slow sets $work
# The back ends that are compiled from their pinned sources.

compiled=(--config=amdblis --config=libxsmm --config=onednn)
tools/bazel build "${compiled[@]}" //third_party:deps
test_backends "${compiled[@]}"
tools/bazel run "${compiled[@]}" //:install_library -- "$work/tree"
expect passes "3 back ends ran" runs_alone "$work/tree"
ls "$work"/tree/deps/{amdblis,libxsmm,onednn}/licenses/LICENSE*

# What was compiled also serves as a static oneDNN to inject.
mkdir -p "$work/static"/{include,lib}
cp -rL --no-preserve=mode bazel-bin/third_party/onednn/source/{include,configured}/* "$work/static/include"
cp bazel-bin/third_party/onednn/libonednn_compiled.a "$work/static/lib/libdnnl.a"
tools/zendnnl_build.sh --zendnnl --inject-onednn "$work/static" --install-prefix "$work/injected"
expect passes "1 back ends ran" runs_alone "$work/injected"
expect fails "found no licence for onednn" tools/zendnnl_build.sh --packaging tar --inject-onednn "$work/static"

copy_checkout "$work/copy"
cd "$work/copy" || exit
sed -i -E 's/^(amdblis +crate .* )[0-9a-f]{4}([0-9a-f]{60})$/\10000\2/' third_party/pins.lock
expect fails "but its pin says 0000" tools/bazel --batch build --config=amdblis //third_party:deps
