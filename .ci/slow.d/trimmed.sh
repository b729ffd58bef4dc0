# shellcheck shell=bash disable=SC2154 # .ci/slow sets $work
# The sizes of the whole library and of a trimmed one, and what the trimmed one still does.

# fits LIBRARY MIB. A miss fails this part at its end, so that it hides no other fault.
too_large=''
fits() {
  local bytes
  strip -o "$work/stripped" "$1"
  bytes=$(stat --format=%s "$work/stripped")
  echo "${1##*/}: $bytes bytes"
  ((bytes < $2 << 20)) || too_large+="${too_large:+; }${1##*/} is not under $2 MiB"
}

tools/zendnnl_build.sh --zendnnl --install-prefix "$work/whole"
fits "$work/whole/zendnnl/lib/libzendnnl.so" 8

tools/zendnnl_build.sh --zendnnl --ops matmul --chip-extension avx2 --name tiny --install-prefix "$work/tiny"
tree=$work/tiny/zendnnl
fits "$tree/lib/libtiny.so" 3
objdump --disassemble "$tree/lib/libtiny.so" >"$work/code"
expect passes "%ymm" grep -m1 %ymm "$work/code"
expect fails "" grep -m1 %zmm "$work/code"

for library in tiny tiny_archive; do
  grep -- "-l$library\b" "$tree/lib/pkgconfig/${library/tiny/zendnnl}.pc"
  gcc tests/install/probe.c -I "$tree/include" -L "$tree/lib" "-l$library" -lm "-Wl,-rpath,$tree/lib" -o "$work/probe"
  expect passes "matmul: 14 2 32 2" "$work/probe"
  expect passes "softmax: status 2, unimplemented: this build leaves out softmax" "$work/probe"
done

# An operator that the library names otherwise than the flag does would stay in.
tools/zendnnl_build.sh --benchdnn --ops softmax --chip-extension x86_64 --install-prefix "$work/least"
"$work/least/benchdnn/benchdnn" --info >"$work/info"
expect passes "" grep -x "Usable ISAs:   portable" "$work/info"
expect passes "" grep -x "Operators: *softmax" "$work/info"

[[ -z $too_large ]] || die "$too_large"
