# The C and C++ libraries, with their headers and the files for CMake and pkg-config.
# Cargo builds them, as Bazel would want to download its rule sets inside Nix's sandbox.
{
  lib,
  stdenv,
  cargo,
  rustc,
  rustPlatform,
  src,
}:
let
  package = (lib.importTOML ../../Cargo.toml).workspace.package;
  backends = builtins.attrNames (lib.importTOML ../../zendnnl/Cargo.toml).features;
  abi = builtins.head (builtins.match ".*ABI_VERSION = \"([0-9]+)\".*" (builtins.readFile ../install/abi.bzl));
in
stdenv.mkDerivation {
  pname = "zendnnl";
  inherit (package) version;
  inherit src;

  cargoDeps = rustPlatform.importCargoLock { lockFile = ../../Cargo.lock; };
  nativeBuildInputs = [
    cargo
    rustc
    rustPlatform.cargoSetupHook
  ];

  # The steps of tools/prelink/prelink.bzl, and of the two libraries in zendnnl/BUILD.bazel.
  buildPhase = ''
    runHook preBuild
    cargo build --release --frozen --jobs "$NIX_BUILD_CORES" --package zendnnl-capi --package zendnnl-prelink
    target/release/prelink roots target/release/libzendnnl_capi.a roots
    $LD -r -o linked.o $(sed 's/^-Wl,-u,/--undefined=/' roots) target/release/libzendnnl_capi.a
    target/release/prelink hide-and-strip linked.o zendnnl.o
    $AR rcsD libzendnnl_archive.a zendnnl.o
    $CC -shared -o libzendnnl.so.${abi} zendnnl.o -ldl -lm -lpthread \
      -Wl,-soname,libzendnnl.so.${abi},-z,nodelete,--gc-sections,--version-script,zendnnl/exports.map
    runHook postBuild
  '';

  installPhase = ''
    runHook preInstall
    mkdir -p $out/lib/{cmake/zendnnl,pkgconfig}
    cp -r zendnnl/capi/include tools/install/lib $out
    cp zendnnl/gpu/include/zendnnl_device.h $out/include
    cp libzendnnl_archive.a libzendnnl.so.${abi} $out/lib
    ln -s libzendnnl.so.${abi} $out/lib/libzendnnl.so
    for name in ${toString backends}; do
      printf '#undef ZENDNNL_DEPENDS_%s\n#define ZENDNNL_DEPENDS_%s 0\n' ''${name^^} ''${name^^}
    done >$out/include/zendnnl_config.h
    for file in cmake/zendnnl/zendnnl-config{,-version}.cmake pkgconfig/zendnnl{,_archive}.pc; do
      sed 's/@NAME@/zendnnl/g; s/@VERSION@/${package.version}/g; s/@ABI_VERSION@/${abi}/g; s/@[A-Z_]*_FLAGS@//' \
        tools/install/''${file##*/}.in >$out/lib/$file
    done
    runHook postInstall
  '';

  doInstallCheck = true;
  installCheckPhase = ''
    runHook preInstallCheck
    for library in zendnnl zendnnl_archive; do
      $CXX -std=c++17 examples/direct_api.cc -I$out/include -L$out/lib -l$library -Wl,-rpath,$out/lib -ldl -lpthread -o example
      ./example
    done
    runHook postInstallCheck
  '';

  meta = {
    description = "Fast, exact CPU kernels for neural-network inference";
    license = lib.licenses.asl20;
    platforms = lib.platforms.linux;
  };
}
