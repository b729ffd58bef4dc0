#!/usr/bin/env bash
# A front for people who know ZenDNN's script. It only chooses the commands, and --dry-run prints them.

# When it is sourced, the caller's shell must keep its options, and stay alive.
if [[ ${BASH_SOURCE[0]} != "$0" ]]; then
  bash "${BASH_SOURCE[0]}" "$@"
  return
fi
set -euo pipefail
# shellcheck source=tools/launcher/cache.sh
source "$(dirname "$(readlink -f "$0")")/launcher/cache.sh"

usage="usage: tools/zendnnl_build.sh FLAG...

Targets, which are built and installed:
  --zendnnl  --zendnnl-gtest  --examples  --benchdnn  --doxygen  --all
Cleaning, which comes first:
  --clean                  what was built
  --clean-all              the dependencies too
Back ends, where DEP is amdblis, onednn, libxsmm or, by injection only, aocldlp or fbgemm:
  --enable-DEP             compiles its pinned source
  --local-DEP              compiles the source in dependencies/DEP
  --local-DEP-dir PATH     or in that folder
  --inject-DEP PATH        links the one that is installed there
  --framework              leaves injected static libraries out of the archive
Build:
  --install-prefix PATH    by default build/install
  --debug  --asan          those variants
  --coverage               runs the tests, and writes a report to build/coverage
  --shared                 accepted: both libraries are always built
  --nproc N                the most jobs at once
  --cc PATH  --cxx PATH    your compiler, in the place of the hermetic one
  --no-deps                fetches nothing, and fails if something is missing
  --verbose                shows each command
Target machine:
  --platform NAME          linux-x86_64; or linux-arm64 or windows-x86_64, which are cross-built.
                           For Windows, the library and benchdnn go into a zip in build/
  --chip NAME              cpu; or opencl or cuda, which install the library and its functions for GPUs
  --compute N,...          for cuda, the compute capabilities: by default 80,90
  --chip-extension NAME    the highest instruction set compiled in: x86_64, avx2 or avx512
Size:
  --ops NAME,...           only these operators: matmul, grp_matmul, micro_kernel, reorder, embag,
                           normalization, sdpa, rotary, softmax, eltwise, conv, pool, compare
  --name NAME              installs libNAME.so and libNAME_archive.a
Checks:
  --check-vectorization    reads the machine code of the release build's kernels
Packages of the library and benchdnn, in build/:
  --packaging tar|deb|rpm
Also:
  --dry-run                prints the commands, and runs none
  --help"

declare -A replacements=([aocldlp]="zendnnl's own kernels, unless --inject-aocldlp names its install folder"
  [aoclutils]="the raw-cpuid crate" [json]="the serde_json crate" [parlooper]="zendnnl's own thread pool")
parts=() flags=() formats=() capabilities=() cleaning=() environment=()
prefix="" jobs="" cc="" cxx="" is_dry=false has_coverage=false
platform=linux-x86_64 chip=cpu linux_only="" extension="" checks_code=false
declare -A modes=()

# As in ZenDNN, --enable-DEP may stand beside a flag that says where DEP is.
choose_mode() {
  local mode=${flag#--} before=${modes[$dependency]:-enable} variable=${dependency^^}_ROOT_DIR
  mode=${mode%%-*}
  [[ $mode != inject ]] || variable=ZENDNNL_${dependency^^}_INJECT_DIR
  [[ $mode == enable || $before == enable || $before == "$mode" ]] || die "$dependency cannot be both local and injected"
  [[ $before != enable ]] || modes[$dependency]=$mode
  [[ -z $value ]] || flags+=("--repo_env=$variable=$(realpath --canonicalize-missing --no-symlinks -- "$value")")
}

while (($#)); do
  flag=$1 value=""
  shift
  case ${flag%%=*} in
    --install-prefix | --nproc | --cc | --cxx | --packaging | --local-*-dir | --inject-* | \
      --platform | --chip | --compute | --chip-extension | --ops | --name)
      if [[ $flag == *=* ]]; then
        value=${flag#*=} flag=${flag%%=*}
      elif [[ $# -gt 0 && $1 != --* ]]; then
        value=$1
        shift
      fi
      [[ -n $value ]] || die "$flag needs a value"
      ;;
  esac

  [[ $flag =~ ^--(zendnnl|benchdnn|shared|clean|clean-all|nproc|no-deps|verbose|packaging|platform|chip|dry-run)$ ]] ||
    linux_only=$flag

  case $flag in
    --zendnnl) parts+=(library) ;;
    --zendnnl-gtest) parts+=(library gtests) ;;
    --examples | --benchdnn) parts+=(library "${flag#--}") ;;
    --doxygen) parts+=(doxygen) ;;
    --all) parts+=(library gtests examples benchdnn doxygen) ;;
    --clean) [[ ${#cleaning[@]} -gt 0 ]] || cleaning=(clean) ;;
    --clean-all) cleaning=(clean --expunge) ;;
    --install-prefix) prefix=$(realpath --canonicalize-missing -- "$value") ;;
    --debug | --asan) flags+=("--config=${flag#--}") ;;
    --coverage) has_coverage=true ;;
    --shared) ;;
    --nproc)
      [[ $value =~ ^[1-9][0-9]{0,3}$ ]] || die "--nproc is '$value'; expected 1 to 9999"
      flags+=("--jobs=$value") jobs=$value
      ;;
    --cc | --cxx)
      compiler=$(command -v -- "$value") || die "$flag names '$value', which is not a program"
      printf -v "${flag#--}" %s "$(realpath --no-symlinks -- "$compiler")"
      ;;
    --no-deps) environment+=(ZENDNNL_NO_FETCH=1) flags+=(--repository_disable_download) ;;
    --verbose) flags+=(--subcommands --verbose_failures) ;;
    --packaging)
      [[ $value =~ ^(tar|deb|rpm|zip)$ ]] || die "--packaging is '$value'; expected tar, deb or rpm, or for Windows zip"
      formats+=("$value")
      ;;
    --enable-* | --local-* | --inject-*)
      dependency=${flag#--*-} dependency=${dependency%-dir}
      # ZenDNN's users pass the other flags for AOCL-DLP as a matter of course, so those are not errors.
      if [[ $flag == --inject-aocldlp || ($dependency =~ ^(amdblis|onednn|libxsmm|fbgemm)$ && $flag != --[ei]*-dir) ]]; then
        choose_mode
      else
        [[ -n $dependency && -v replacements[$dependency] ]] || die "unknown flag '$flag'; see --help"
        say "ignoring $flag: in the place of $dependency there is ${replacements[$dependency]}"
      fi
      ;;
    --platform)
      platform=${value,,}
      [[ $platform =~ ^(linux-(x86_64|arm64)|windows-x86_64)$ ]] ||
        die "the platform '$value' is not supported; expected linux-x86_64, linux-arm64 or windows-x86_64. Cargo builds for others"
      ;;
    --chip)
      chip=${value,,}
      [[ $chip =~ ^(cpu|opencl|cuda)$ ]] || die "the chip '$value' is not supported; expected cpu, opencl or cuda"
      ;;
    --compute)
      IFS=',; ' read -ra capabilities <<<"${value,,}"
      capabilities=("${capabilities[@]#sm_}") capabilities=("${capabilities[@]/./}")
      [[ ${capabilities[*]} =~ ^[0-9]{2,3}( [0-9]{2,3})*$ ]] || die "--compute is '$value'; expected such as 80,90"
      ;;
    --chip-extension)
      extension=${value,,}
      [[ $extension =~ ^(x86_64|avx2|avx512)$ ]] || die "--chip-extension is '$value'; expected x86_64, avx2 or avx512"
      flags+=("--//zendnnl:chip_extension=$extension")
      ;;
    --ops)
      IFS=', ' read -ra ops <<<"${value,,}"
      flags+=("--//zendnnl:ops=$(IFS=, && echo "${ops[*]}")")
      ;;
    --name) flags+=("--//zendnnl:library_name=$value") ;;
    --check-vectorization) checks_code=true ;;
    --framework) flags+=(--config=framework) ;;
    --dry-run) is_dry=true ;;
    -h | --help) echo "$usage" && exit ;;
    *) die "unknown flag '$flag'; see --help" ;;
  esac
done
[[ $chip == cuda || ${#capabilities[@]} -eq 0 ]] || die "--compute is for --chip cuda"
[[ ${#capabilities[@]} -gt 0 ]] || capabilities=(80 90)
if [[ $chip != cpu ]]; then
  [[ $platform != windows-* && ${#formats[@]} -eq 0 ]] || die "--chip $chip is installed on Linux, and is in no package"
  parts+=(library "$chip")
fi
if [[ $platform == windows-x86_64 ]]; then
  [[ -z $linux_only ]] || die "$linux_only is not for windows-x86_64, which has one zip of the library and benchdnn"
  [[ ! ${formats[*]} =~ tar|deb|rpm ]] || die "the package for windows-x86_64 is a zip"
  # Cargo builds it, and takes none of Bazel's flags.
  parts=() flags=() formats=(zip)
  [[ -z $jobs ]] || environment+=("CARGO_BUILD_JOBS=$jobs")
  [[ ${environment[*]} != *NO_FETCH* ]] || environment+=(CARGO_NET_OFFLINE=true)
else
  [[ ${formats[*]} != *zip* ]] || die "--packaging is 'zip'; expected tar, deb or rpm, except with --platform windows-x86_64"
fi
((${#parts[@]} + ${#formats[@]} + ${#cleaning[@]})) || $has_coverage || $checks_code ||
  die "nothing to do: name a target; see --help"
[[ -z $prefix || ${#parts[@]} -gt 0 ]] || say "ignoring --install-prefix: no target is installed, and packages go to build/"
prefix=${prefix:-$root/build/install}
! $checks_code || [[ ! " ${flags[*]} " =~ " --config="(debug|asan)" " ]] ||
  die "--check-vectorization reads the release build, so it cannot go with --debug or --asan"

if [[ $platform == linux-arm64 ]]; then
  [[ -z $extension ]] || die "--chip-extension $extension is for linux-x86_64"
  [[ -z $cc$cxx ]] || die "--cc and --cxx are for linux-x86_64; linux-arm64 has a pinned cross compiler"
  [[ ! ${modes[*]} =~ enable|local ]] || die "back ends are compiled for linux-x86_64 only; inject one that was built for Arm"
  ! $has_coverage || die "--coverage runs the tests, which this machine cannot do for linux-arm64"
  flags+=(--config=linux-arm64)
fi

[[ ${modes[fbgemm]:-inject} == inject ]] || die "FBGEMM has no source to compile; use --inject-fbgemm PATH"
for dependency in "${!modes[@]}"; do
  flags+=("--//third_party/$dependency:mode=${modes[$dependency]/enable/download}")
done

if [[ -n $cc$cxx ]]; then
  say "leaving the hermetic toolchain: ${cc:-$cxx} compiles both C and C++, and other machines cannot share its results"
  [[ -z $cc || -z $cxx || $cc == "$cxx" ]] || say "ignoring --cxx $cxx: Bazel takes one compiler for both languages"
  flags+=(--config=host-cc "--repo_env=CC=${cc:-$cxx}")
  [[ -n $cc ]] || flags+=(--conlyopt=-xc)
fi

run() {
  if $is_dry; then
    printf '%q ' "${environment[@]}" "$@" && echo
  else
    env "${environment[@]}" "$@"
  fi
}

cd "$root"
[[ ${#cleaning[@]} -eq 0 ]] || run tools/bazel "${cleaning[@]}"
! $checks_code || run tools/vectorization/check "${flags[@]}"
for part in library gtests examples benchdnn doxygen opencl; do
  [[ " ${parts[*]} " != *" $part "* ]] || run tools/bazel run "${flags[@]}" "//tools/install:$part" -- "$prefix"
done
[[ $chip != cuda ]] || run tools/cuda/install "$prefix" "${capabilities[@]}"
if $has_coverage; then
  run tools/bazel coverage "${flags[@]}" //tests/...
  run tools/coverage/html
fi
for format in "${formats[@]}"; do
  run tools/packaging/package "$format" "${flags[@]}"
done
