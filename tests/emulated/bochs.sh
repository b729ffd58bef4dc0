# shellcheck shell=bash disable=SC2154 # `run` sets $cache and $work
# Boots Linux under Bochs, which has the AVX-512, AVX-VNNI and AMX that qemu lacks.

# debian_program FOLDER NAME ARGUMENT...: runs an unpacked program with the libraries beside it, for an hour at most.
debian_program() {
  local libraries=$1/usr/lib/x86_64-linux-gnu
  timeout --signal=KILL 1h "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries:$libraries/pulseaudio" "$1/usr/bin/$2" "${@:3}"
}

# mend FILE EXPRESSION: edits a source of Bochs, and fails if that changes nothing.
mend() {
  sed --in-place=.before --regexp-extended "$2" "$1"
  ! cmp --silent "$1" "$1.before" || die "'$2' no longer applies to $1"
}

# The first four edits make its AMX agree with Intel's manual.
build_bochs_for_amx() {
  local origin name version sha256
  read -r _ origin name version sha256 < <(pins bochs-source)
  mkdir -p "$1/source"
  tools/launcher/fetch_source "$origin" "$name" "$version" "$1/archive"
  sha256sum --check --quiet <<<"$sha256 $1/archive"
  tar -xf "$1/archive" -C "$1/source" --strip-components=1
  cd "$(dirname "$(find "$1/source" -name bochs.h)")" || exit
  # sttilecfg is encoded with W0.
  mend cpu/decoder/fetchdecode_opmap_avx.cc '/BX_IA_STTILECFG/s/VEX_W1/VEX_W0/'
  # It stores the bytes of the rows first, and then their numbers.
  mend cpu/xsave.cc '/tilecfg.vmm16u/s/\.rows;/.bytes_per_row;/; /tilecfg.vmmubyte/s/\.bytes_per_row;/.rows;/'
  # The tiles are in use unless all are zero.
  mend cpu/xsave.cc 's/tile_use_tracker == 0/tile_use_tracker != 0/'
  # The first operand of tdpbsud is signed.
  mend cpu/avx/amx.cc '/Bit32u DPBDSU/,/^}/s/Bit32s\(xbyte/(Bit32s) Bit8s(xbyte/'
  # Linux panics over AMX without XFD, the trap on a thread's first use of the tiles. Bochs only claims to have that, so
  # Linux never saves the tiles, and no thread may be preempted.
  mend cpu/cpuid.cc '/support for XFD/{n;s/= 0;/= 1 << 4;/}'
  # It would log its speed from a signal handler, which can deadlock.
  CXXFLAGS="-O2 -w" sh configure --quiet --with-nogui --disable-{docbook,show-ips} --enable-{x86-64,avx,evex,amx,pci,cdrom} \
    --enable-{all-optimizations,cpu-level=6}
  make --silent -j "$(nproc)" bochs >/dev/null
  mv bochs "$1"
  rm -r "$1/source" "$1/archive"
}

# under_bochs FOLDER MODEL COMMAND...: runs the commands with the folder as the root, and prints what they print.
under_bochs() {
  local debs machine=$work/bochs commands=("${@:3}") model=$2 display=term features=clearcpuid=amx_tile bochs kernel
  debs=$(debian_folder bochs)
  use_debian_packages bochs "unpacking Bochs and a kernel from Debian"
  bochs=(debian_program "$debs" bochs-bin) kernel=$debs
  if [[ $2 == amx ]]; then
    local mended
    mended=$cache/bochs-amx-$({ pins bochs-source && declare -f build_bochs_for_amx; } | digest)
    ensure "$mended" "compiling Bochs, with fixes to its AMX" build_bochs_for_amx
    bochs=(timeout --signal=KILL 1h "$mended/bochs") commands=("${commands[@]/#/./fifo }")
    use_debian_packages amx-kernel "unpacking another kernel from Debian"
    kernel=$(debian_folder amx-kernel) model=sapphire_rapids display=nogui features=
  fi
  rm -rf "$machine"
  mkdir -p "$machine"/{disc,root/{dev,proc}}

  cp -a "$1"/{conformance,fifo,host,lib,lib64,operators,probe} "$debs/usr/bin/busybox" "$machine/root"
  {
    printf '%s\n' '#!/busybox sh' '/busybox mount -t proc proc /proc' '/busybox mount -t devtmpfs dev /dev' 'export LD_LIBRARY_PATH=/lib64' \
      "export ZENDNNL_TEST_ISAS=$ZENDNNL_TEST_ISAS ZENDNNL_TEST_ONE_IN=$ZENDNNL_TEST_ONE_IN" "${commands[@]}"
    # The serial line drains, and then the reboot is a triple fault, at which Bochs stops.
    printf '/busybox %s\n' 'sleep 1' 'reboot -f'
  } >"$machine/root/init"
  chmod +x "$machine/root/init"
  (cd "$machine/root" && find . | ./busybox cpio -o -H newc) >"$machine/disc/initrd"

  cp "$kernel"/boot/vmlinuz-* "$machine/disc/kernel"
  cp "$debs"/usr/lib/{ISOLINUX/isolinux.bin,syslinux/modules/bios/ldlinux.c32} "$machine/disc"
  # Bochs stops over Linux's use of ACPI.
  echo "default /kernel initrd=/initrd console=ttyS0,115200 quiet mitigations=off nokaslr" \
    "$features acpi=off reboot=t panic=-1" >"$machine/disc/isolinux.cfg"
  debian_program "$debs" xorriso -report_about FAILURE -as mkisofs -o "$machine/disc.iso" -b isolinux.bin -no-emul-boot \
    -boot-load-size 4 -boot-info-table "$machine/disc" 2>/dev/null

  cat >"$machine/bochsrc" <<EOF
display_library: $display
# Nothing reads its screen, and Bochs would stall once many redraws had filled the terminal's buffer.
vga: update_freq=1, realtime=0
megs: 1024
cpu: model=$model, count=1, ips=200000000, reset_on_triple_fault=0
romimage: file=$debs/usr/share/bochs/BIOS-bochs-latest, options=fastboot
vgaromimage: file=$debs/usr/share/bochs/VGABIOS-lgpl-latest
ata0-master: type=cdrom, path=disc.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=serial.txt
$([[ $2 == amx ]] || echo "sound: driver=dummy")
clock: sync=none
panic: action=fatal
EOF
  # It fails whatever the guest did, so only the output counts.
  (cd "$machine" && TERM=xterm LTDL_LIBRARY_PATH=$debs/usr/lib/x86_64-linux-gnu/bochs/plugins \
    "${bochs[@]}" -q -f bochsrc </dev/null &>log) || true
  [[ -s $machine/serial.txt ]] || die "Linux did not start under Bochs: $(tail "$machine/log")"
  tr -d '\r' <"$machine/serial.txt"
}
