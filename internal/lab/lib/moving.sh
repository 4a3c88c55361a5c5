# shellcheck shell=bash
# `lab test --moving`: moves a database's volume from worker to worker.

# run_moving_suite [GO_TEST_FLAG...]. A removed worker does not come back, so there are many.
run_moving_suite() {
  local lab=$HERE/lab moving=./internal/lab/e2e/moving
  prepare_suite "$moving"
  install_postgresql
  "$lab" up --workers 8 && "$lab" run "${GO_TEST[@]}" "$moving" "$@"
}

# install_postgresql builds $CACHE/postgresql.tar in a copy of the root file system. The hosts stay as they are.
install_postgresql() (
  [[ ! -f $CACHE/postgresql.tar ]] || return 0
  say "building the image of PostgreSQL"
  VARIANT=postgresql ROOTFS=$CACHE/variants/postgresql
  logged "$CACHE/postgresql.log" assemble_variant
  mv "$ROOTFS/opt/lab/images/postgresql.tar" "$CACHE/"
  rm -rf --one-file-system "$ROOTFS"
)

assemble_postgresql() {
  variant_apt install postgresql-15
  image_start
  image_add /usr/lib/postgresql/15/bin/{postgres,initdb} /usr/lib/postgresql/15/lib/{plpgsql,dict_snowball}.so \
    /bin/sh /etc/passwd /etc/group
  tar -C "$ROOTFS" -c usr/share/postgresql usr/share/zoneinfo | tar -x -C "$CACHE/image/root"
  image_finish postgresql 15
}
