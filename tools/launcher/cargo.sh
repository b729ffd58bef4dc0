# shellcheck shell=bash
# The steps that need cargo. It does all the downloading of crates; Bazel does none.
# shellcheck disable=SC2154 # cache.sh sets $root and $cache

# with_pinned_rust TOOLS COMMAND...: a command that finds the pinned cargo, deaf to the user's own Rust settings.
with_pinned_rust() {
  local gcc=$1/bin/x86_64-conda-linux-gnu
  env -u RUSTFLAGS -u RUSTC_WRAPPER -u CARGO_BUILD_TARGET -u CARGO_ENCODED_RUSTFLAGS \
    CARGO="$1/bin/cargo" CARGO_HOME="$cache/cargo" RUSTC="$1/bin/rustc" CC="$gcc-gcc" AR="$gcc-ar" \
    CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER="$gcc-gcc" "${@:2}"
}

# pinned_cargo TOOLS ARGUMENT...
pinned_cargo() { with_pinned_rust "$1" "$1/bin/cargo" "${@:2}"; }

# fetch_crates FOLDER TOOLS: into cargo's cache, where Bazel has cargo look first.
fetch_crates() {
  check_may_fetch "$1"
  mkdir "$1"
  pinned_cargo "$2" fetch --quiet --locked --manifest-path "$root/Cargo.toml"
  # rules_rust would download this one itself, for its process wrapper, and it knows the checksum.
  (cd "$1" && pinned_cargo "$2" info --quiet tinyjson@2.5.1 >/dev/null)
  add_to_repository_cache "$cache"/cargo/registry/cache/*/tinyjson-*.crate
}

# add_to_repository_cache FILE...: Bazel looks there, by checksum, before it downloads.
add_to_repository_cache() {
  local sha256 file
  sha256sum "$@" | while read -r sha256 file; do
    mkdir -p "$cache/repository-cache/content_addressable/sha256/$sha256"
    cp --link --force "$file" "$cache/repository-cache/content_addressable/sha256/$sha256/file"
  done
}

# The rest is only for another workspace, that takes crates of its own through crate_universe.

# build_generator FOLDER TOOLS DEBS: rules_rust would download this program, cargo-bazel.
build_generator() {
  check_may_fetch "$1"
  pinned_cargo "$2" build --quiet --locked --bin cargo-bazel --config profile.dev.debug=false \
    --config profile.dev.incremental=false --target-dir "$1/target" \
    --manifest-path "$3/usr/share/bazel/rules/rust/crate_universe/Cargo.toml"
  mv "$1/target/debug/cargo-bazel" "$1"
  rm -rf "$1/target"
}

# fetch_other_crates FOLDER TOOLS MANIFEST
fetch_other_crates() {
  local index
  check_may_fetch "$1"
  mkdir "$1"
  pinned_cargo "$2" fetch --quiet --locked --manifest-path "$3"
  # Cargo 1.85 renamed its index folder, and this cargo-bazel looks for the old name.
  for index in "$cache"/cargo/registry/index/*-1949cf8c6b5b557f; do
    ln -sfn "$index" "${index%-*}-6f17d22bba15001f"
  done
  add_to_repository_cache "$cache"/cargo/registry/cache/*/*.crate
}
