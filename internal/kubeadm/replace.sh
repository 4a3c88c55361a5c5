# Replaces $file, whose SHA-256 is $old, with standard input, whose SHA-256 is $new.
set -eu
sum() { sha256sum <"$1" | cut -d' ' -f1; }
file=$(readlink -f -- "$file")
# The kubelet takes any file among its manifests for a pod, unless the name begins with a dot.
next=${file%/*}/.${file##*/}.$$
trap 'rm -f -- "$next"' EXIT
trap 'exit 1' HUP INT TERM
case $(sum "$file") in
  "$new") ;;
  "$old")
    cp -p -- "$file" "$next"
    cat >"$next"
    [ "$(sum "$next")" = "$new" ] || { echo "the new $file arrived incomplete" >&2; exit 1; }
    sync -- "$next" 2>/dev/null || sync
    mv -f -- "$next" "$file"
    ;;
  *) echo "$file has been changed by someone else" >&2; exit 1 ;;
esac
