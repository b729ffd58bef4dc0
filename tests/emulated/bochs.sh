# shellcheck shell=bash disable=SC2154 # `run` sets $cache and $work
# Boots Linux under Bochs, which has the AVX-512 and AVX-VNNI that qemu lacks.

# debian_program FOLDER NAME ARGUMENT...: runs an unpacked program with the libraries beside it, for an hour at most.
debian_program() {
  local libraries=$1/usr/lib/x86_64-linux-gnu
  timeout --signal=KILL 1h "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries:$libraries/pulseaudio" "$1/usr/bin/$2" "${@:3}"
}

# under_bochs FOLDER MODEL COMMAND...: runs the commands with the folder as the root, and prints what they print.
under_bochs() {
  local debs machine=$work/bochs
  debs=$(debian_folder bochs)
  use_debian_packages bochs "unpacking Bochs and a kernel from Debian"
  rm -rf "$machine"
  mkdir -p "$machine"/{disc,root/proc}

  cp -a "$1"/{conformance,host,lib,lib64,operators,probe} "$debs/usr/bin/busybox" "$machine/root"
  {
    printf '%s\n' '#!/busybox sh' '/busybox mount -t proc proc /proc' 'export LD_LIBRARY_PATH=/lib64' \
      "export ZENDNNL_TEST_ISAS=$ZENDNNL_TEST_ISAS ZENDNNL_TEST_ONE_IN=$ZENDNNL_TEST_ONE_IN" "${@:3}"
    # The serial line drains, and then the reboot is a triple fault, at which Bochs stops.
    printf '/busybox %s\n' 'sleep 1' 'reboot -f'
  } >"$machine/root/init"
  chmod +x "$machine/root/init"
  (cd "$machine/root" && find . | ./busybox cpio -o -H newc) >"$machine/disc/initrd"

  cp "$debs"/boot/vmlinuz-* "$machine/disc/kernel"
  cp "$debs"/usr/lib/{ISOLINUX/isolinux.bin,syslinux/modules/bios/ldlinux.c32} "$machine/disc"
  # Linux panics over Bochs's AMX, and Bochs stops over Linux's use of ACPI.
  echo "default /kernel initrd=/initrd console=ttyS0,115200 quiet mitigations=off nokaslr" \
    "clearcpuid=amx_tile acpi=off reboot=t panic=-1" >"$machine/disc/isolinux.cfg"
  debian_program "$debs" xorriso -report_about FAILURE -as mkisofs -o "$machine/disc.iso" -b isolinux.bin -no-emul-boot \
    -boot-load-size 4 -boot-info-table "$machine/disc" 2>/dev/null

  cat >"$machine/bochsrc" <<EOF
display_library: term
# Nothing reads its screen, and Bochs would stall once many redraws had filled the terminal's buffer.
vga: update_freq=1, realtime=0
megs: 1024
cpu: model=$2, count=1, ips=200000000, reset_on_triple_fault=0
romimage: file=$debs/usr/share/bochs/BIOS-bochs-latest, options=fastboot
vgaromimage: file=$debs/usr/share/bochs/VGABIOS-lgpl-latest
ata0-master: type=cdrom, path=disc.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=serial.txt
sound: driver=dummy
clock: sync=none
panic: action=fatal
EOF
  # It fails whatever the guest did, so only the output counts.
  (cd "$machine" && TERM=xterm LTDL_LIBRARY_PATH=$debs/usr/lib/x86_64-linux-gnu/bochs/plugins \
    debian_program "$debs" bochs-bin -q -f bochsrc </dev/null &>log) || true
  [[ -s $machine/serial.txt ]] || die "Linux did not start under Bochs: $(tail "$machine/log")"
  tr -d '\r' <"$machine/serial.txt"
}
