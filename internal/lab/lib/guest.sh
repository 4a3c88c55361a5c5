# shellcheck shell=bash
# A host with a kernel of its own: a QEMU guest on the lab's bridge. It is emulated, so it needs no KVM.

is_guest() { [[ $1 == "$GUEST" ]]; }

make_guest_disk() {
  local dir=$STATE/hosts/$1
  mkdir -p "$dir"/{seed,mnt}
  write_host_files "$1" "$dir/seed"
  cp --sparse=always "$ROOTFS.disk" "$dir/disk"
  # shellcheck disable=SC2016 # expanded by the inner shell
  unshare --mount sh -ec 'mount -o loop "$0/disk" "$0/mnt"; cp -a "$0/seed/." "$0/mnt"; umount "$0/mnt"' "$dir"
  rm -rf "$dir/seed"
}

boot_guest() {
  local dir=$STATE/hosts/$1
  in_network ip tuntap add "$1" mode tap
  in_network ip link set "$1" master lab0 up
  (
    detach_into "$1"
    exec setsid --fork nsenter --target "$(pid_of operator)" --net qemu-system-x86_64 \
      -nodefaults -display none -serial stdio -pidfile "$dir/pid" -accel tcg -cpu Westmere -m 2G \
      -kernel "$ROOTFS.kernel" -initrd "$ROOTFS.initrd" \
      -append 'root=/dev/vda rw console=ttyS0 quiet net.ifnames=0 mitigations=off apparmor=0' \
      -drive "file=$dir/disk,format=raw,if=virtio,cache=unsafe" -device virtio-rng-pci \
      -netdev "tap,id=net,ifname=$1,script=no,downscript=no" \
      -device "virtio-net-pci,netdev=net,romfile=,mac=02:77:00:00:00:$(host_number "$1")"
  ) </dev/null >"$dir/boot.log" 2>&1
  (retry 30 running "$1") || die "$1 did not boot: $(<"$dir/boot.log")"
  retry 240 host_ssh "$1" true
}
