# Sends $signal to the master of the $program that sees $file as $inside, and waits for a new
# worker: a master that rejects its settings starts none. If none runs, it reads them at its start.
members() { grep -lx -- "$program" /proc/[0-9]*/comm 2>/dev/null | cut -d/ -f3; }
parent() { sed -n 's/^PPid:[[:space:]]*//p' "/proc/$1/status" 2>/dev/null; }
workers() { for pid in $(members); do [ "$(parent "$pid")" != "$master" ] || echo "$pid"; done; }

master=
for pid in $(members); do
  # shellcheck disable=SC3013 # every shell has -ef, and POSIX since 2024
  if [ "/proc/$pid/root$inside" -ef "$file" ] && ! grep -qx -- "$program" "/proc/$(parent "$pid")/comm"; then master=$pid; fi
done
[ -n "$master" ] || exit 0
before=$(workers)
kill -s "$signal" "$master"
tries=0
until workers | grep -qvxF -- "${before:-none}"; do
  [ $((tries += 1)) -le 50 ] || { echo "$program did not load the new $file" >&2; exit 1; }
  sleep 0.2
done
