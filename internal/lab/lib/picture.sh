# shellcheck shell=bash
# `lab picture`: removes w1 on a terminal, and draws that terminal.

cmd_picture() {
  local command='noderemove -i inventory.ini w1 --yes'
  cd "$HERE/../.." || exit
  go build -o "$STATE/bin/noderemove" ./cmd/noderemove
  go build -o "$STATE/bin/picture" ./internal/lab/picture
  {
    echo "\$ $command"
    "$HERE/lab" run env -C "$STATE/inventory" -u NO_COLOR TERM=xterm \
      script --quiet --return --command "stty cols 80 rows 50; $STATE/bin/$command" /dev/null </dev/null
  } >"$STATE/terminal"
  "$STATE/bin/picture" <"$STATE/terminal" >docs/run.svg
  "$HERE/lab" restore w1
}
