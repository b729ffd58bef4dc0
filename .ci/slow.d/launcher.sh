# shellcheck shell=bash disable=SC2154 # .ci/slow sets $work
# tools/bazel from an empty cache, with all that can go wrong on the way.

copy_checkout "$work/a checkout"
cd "$work/a checkout" || exit
export ZENDNNL_CACHE_DIR=$work/cache

expect passes "build //a b" env BAZEL_REAL=/bin/echo tools/bazel build "//a b"
expect fails "or Bazelisk" env PATH=/usr/bin:/bin tools/bazel version
expect fails "has yet to be fetched" tools/zendnnl_build.sh --zendnnl --no-deps

# Killed in the middle of the first step.
expect fails "1/6" timeout --signal=KILL 8 tools/bazel version

# spoilt PATTERN COMMAND...: runs it while the hash on those lines of the lock file is wrong.
spoilt() {
  cp third_party/pins.lock "$work/pins.lock"
  sed -i -E "\\|$1|s/[0-9a-f]{8}$/00000000/" third_party/pins.lock
  "${@:2}"
  cp "$work/pins.lock" third_party/pins.lock
}
spoilt /lcov- expect fails "SHA256" bash -c "source tools/launcher/cache.sh; install_conda_packages '$work/lcov' lcov"

mkdir "$work/mirror"
expect fails "cannot read a signed index" env ZENDNNL_DEBIAN_MIRROR="file:$work/mirror" tools/bazel version

spoilt ^bazel-skylib expect fails "but its pin says" tools/bazel version

# .ci/run refuses pins that no longer match what they were made from.
tools/pins --check
sed -i 's/^lcov=.*/lcov=1.15/' third_party/pins.txt
expect fails "Run: tools/pins lcov" tools/pins --check
tools/pins
expect passes /lcov-1.15 cat third_party/pins.lock
sed -i 's/^strsim.workspace = true/half.workspace = true\n&/' zendnnl/capi/Cargo.toml
cargo update --workspace
expect fails "Run: tools/pins crates" tools/pins --check
tools/pins crates
tools/pins --check

sed -i -E 's/^(bazel-skylib +)[^ ]+/\10.1-1/' third_party/pins.lock
expect fails "has moved on from those pins" tools/pins --check
expect fails "ZENDNNL_STRICT_PINS=1 refuses it" env ZENDNNL_STRICT_PINS=1 tools/bazel version

tools/bazel version >"$work/first" 2>&1 &
sleep 2
expect passes "waiting for another set-up" tools/bazel version
wait $!
expect passes "WARNING: bazel-skylib is pinned at 0.1-1" cat "$work/first"
expect fails "ZENDNNL_STRICT_PINS=1 refuses it" env ZENDNNL_STRICT_PINS=1 tools/bazel version

tools/bazel shutdown
expect passes "Build completed successfully" \
  unshare --net --map-root-user tools/bazel --batch build //zendnnl/base
