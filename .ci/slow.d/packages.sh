# shellcheck shell=bash disable=SC2154 # .ci/slow sets $work
# The packages and the crates, used from outside the checkout.

tools/zendnnl_build.sh --packaging tar --packaging deb --packaging rpm

tar -xf build/zendnnl-*.tar.gz -C "$work"
(cd "$work" && zendnnl-*/benchdnn/benchdnn --iters=1 && ls zendnnl-*/licenses/{rust,perf-event-[0-9]*,half-*})
expect passes /opt/zendnnl/lib/libzendnnl.so.0 "$(conda_folder rpm)/bin/rpm" --dbpath "$work/rpm" -qlp build/zendnnl-*.rpm

# dpkg installs it into a root of its own, which has this machine's packages on record.
system=$work/system
install -D -m 644 /var/lib/dpkg/status "$system/var/lib/dpkg/status"
cp -r /var/lib/dpkg/info "$system/var/lib/dpkg"
dpkg --root="$system" --log="$work/log" --force-not-root --force-bad-path --no-triggers --install build/zendnnl_*.deb
gcc examples/packed_layer.c -I "$system/usr/include" -L "$system/usr/lib/x86_64-linux-gnu" -lzendnnl -o "$work/program"
LD_LIBRARY_PATH=$system/usr/lib/x86_64-linux-gnu "$work/program"
expect passes ggml_backend_init nm -D "$system/usr/lib/x86_64-linux-gnu/libggml-zendnnl.so"

# runs_matmul DEPENDENCY [MORE_OF_THE_MANIFEST]
runs_matmul() {
  mkdir -p "$work/user/src"
  cp examples/linear_layer.rs "$work/user/src/main.rs"
  printf '[package]\nname = "user"\nedition = "2024"\n[dependencies]\nzendnnl = %s\n%s\n' "$1" "${2:-}" >"$work/user/Cargo.toml"
  cargo run --manifest-path "$work/user/Cargo.toml" --target-dir "$work/target"
}

copy_checkout "$work/repository"
git -C "$work/repository" init --quiet
git -C "$work/repository" add .
git -C "$work/repository" -c user.name=check -c user.email=check@invalid commit --quiet --message=Sources

crates=(zendnnl{,-backends,-base,-binder,-gemm,-ops,-runtime,-simd,-ukernel,-util} zendnnl-{amdblis,aocldlp,fbgemm,libxsmm,onednn}-sys) patches="[patch.crates-io]"
cargo package --quiet --no-verify --manifest-path "$work/repository/Cargo.toml" "${crates[@]/#/--package=}"
for crate in "${crates[@]}"; do
  mkdir "$work/$crate"
  tar -xf "$work/repository/target/package/$crate"-[0-9]*.crate -C "$work/$crate" --strip-components=1
  patches+=$'\n'"$crate = { path = \"$work/$crate\" }"
done
runs_matmul '"*"' "$patches"
rm "$work/user/Cargo.lock"
runs_matmul "{ git = \"file://$work/repository\" }"

cargo install --locked --git "file://$work/repository" --root "$work/installed" benchdnn
(cd "$work" && installed/bin/benchdnn --iters=1)

tools/zendnnl_build.sh --platform linux-arm64 --packaging deb --packaging rpm
expect passes arm64 dpkg-deb --field build/zendnnl_*arm64.deb Architecture
expect passes aarch64 "$(conda_folder rpm)/bin/rpm" --dbpath "$work/rpm" -qp --queryformat '%{ARCH}' build/zendnnl-*aarch64.rpm
