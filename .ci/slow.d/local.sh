# shellcheck shell=bash disable=SC2154 # .ci/slow sets $work
# The back ends that are compiled from folders of the user's: here, copies of the pinned sources.

tools/bazel build --nobuild --config=amdblis --config=libxsmm --config=onednn //third_party:deps
fetched=$(tools/bazel info output_base)/external/_main~backends~
cp -r "${fetched}amdblis_download"/blis-src@*/upstream "$work/blis"
cp -r "${fetched}libxsmm_download"/libxsmm@* "$work/xsmm"
cp -r "${fetched}onednn_download"/onednn-src@*/oneDNN "$work/one dnn"
export AMDBLIS_ROOT_DIR=$work/blis LIBXSMM_ROOT_DIR=$work/xsmm ONEDNN_ROOT_DIR="$work/one dnn"
folders=(--config=amdblis-local --config=libxsmm-local --config=onednn-local)
test_backends "${folders[@]}"

build() { tools/bazel build "${folders[@]}" //third_party:deps; }
for file in blis/frame/base/bli_init.c xsmm/src/libxsmm_timer.c "one dnn/src/common/stream.cpp"; do
  cp "$work/$file" "$work/saved"
  echo "#error the edit was seen" >>"$work/$file"
  expect fails "the edit was seen" build
  cp "$work/saved" "$work/$file"
done

sed -i 's/set(PROJECT_VERSION "3/set(PROJECT_VERSION "2/' "$work/one dnn/CMakeLists.txt"
expect fails "expected oneDNN of major version 3, found '2." build
ONEDNN_ROOT_DIR=$work/xsmm expect fails "$work/xsmm/src/cpu" build
ONEDNN_ROOT_DIR="" expect fails "$root/dependencies/onednn" build
