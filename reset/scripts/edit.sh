# shellcheck shell=sh
# Changes files that the cluster shares with the host.

# rewrite FILE OLD NEW: writes in place, since the file may be a mount, and keeps its owner and label.
rewrite() {
  content=$(cat "$1" && echo .)
  [ "${content%.}" = "$2" ] || fail problem "$1 has changed since it was read: run again"
  printf '%s' "$3" 2>/dev/null >"$1" && return 0
  # Administrators make resolv.conf immutable to keep DHCP from replacing it, so the flag goes back.
  chattr -i "$1" 2>/dev/null || :
  printf '%s' "$3" >"$1"
  chattr +i "$1"
}

# distrust FILE: empties a CA's copy. The empty file stays until the bundle has been rebuilt, so
# that a run that follows an interruption knows that it must rebuild it.
distrust() {
  for link in /etc/ssl/certs/*.[0-9]; do
    # shellcheck disable=SC3013 # every shell of a Linux host has -ef
    [ ! -L "$link" ] || [ ! "$link" -ef "$1" ] || rm -- "$link"
  done
  : >"$1"
}

# rebuild_trust CA...: reads back that the bundle has none of them, by the last full line of each.
rebuild_trust() {
  if have update-ca-certificates; then
    within 60 update-ca-certificates >&2
  elif have update-ca-trust; then
    within 60 update-ca-trust extract >&2
  fi
  for ca; do
    [ -f "$ca" ] || continue
    signature=$(grep -E '^[A-Za-z0-9+/]{64}$' "$ca" | tail -n 1)
    for bundle in /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/ca-bundle.pem; do
      [ -z "$signature" ] || [ ! -f "$bundle" ] || ! grep -qF -e "$signature" "$bundle" ||
        warn still-trusted "$bundle" "the host still trusts the cluster's CA from $ca, which is in $bundle" \
          "remove the CA from the host's trust store and rebuild the bundle"
    done
  done
}
