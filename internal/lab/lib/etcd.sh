# shellcheck shell=bash
# etcd as a service of the host, as Kubespray installs it.

ETCD_SSL=/etc/ssl/etcd/ssl

member_name() {
  case $ETCD_MODE:$1 in
    host:cp*) echo "etcd${1#cp}" ;;
    host:e*) echo "etcd$((${#CONTROL_PLANES[@]} + ${1#e}))" ;;
    *) echo "$1" ;;
  esac
}
etcd_url() { echo "https://$(endpoint "$1" 2379)"; }
events_url() { echo "https://$(endpoint "$1" 2383)"; }

# One CA, and a member, an admin and a node certificate for each etcd host.
make_etcd_certificates() (
  mkdir "$STATE/etcd-ssl"
  cd "$STATE/etcd-ssl" || exit
  local host name new=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 365)
  "${new[@]}" -subj /CN=etcd-ca -keyout ca-key.pem -out ca.pem
  for host in "${ETCD_HOSTS[@]}"; do
    for name in {member,admin,node}-"$host"; do
      "${new[@]}" -subj "/CN=etcd-$name" -keyout "$name-key.pem" -out "$name.pem" -CA ca.pem -CAkey ca-key.pem \
        -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth \
        -addext "subjectAltName=DNS:localhost,DNS:$host,IP:127.0.0.1,IP:$(address "$host")"
    done
  done
)

write_etcd_files() {
  install -D -m 600 -t "$2$ETCD_SSL" "$STATE"/etcd-ssl/*.pem
  chmod 700 "$2$ETCD_SSL"
  write_etcd_service "$1" "$2" '' 2379 2380
  ! $ETCD_EVENTS || write_etcd_service "$1" "$2" -events 2383 2382
}

# write_etcd_service HOST DIR SUFFIX CLIENT_PORT PEER_PORT
write_etcd_service() {
  local host=$1 root=$2 suffix=$3 client_port=$4 peer_port=$5 peer peers=
  for peer in "${ETCD_HOSTS[@]}"; do peers+=",$(member_name "$peer")$suffix=https://$(endpoint "$peer" "$peer_port")"; done
  unit "$root" "etcd$suffix" <<UNIT
EnvironmentFile=/etc/etcd$suffix.env
ExecStart=/usr/local/bin/etcd
UNIT
  put "$root/etc/etcd$suffix.env" 640 <<ENV
ETCD_NAME=$(member_name "$host")$suffix
ETCD_DATA_DIR=/var/lib/etcd$suffix
ETCD_INITIAL_CLUSTER=${peers#,}
ETCD_HEARTBEAT_INTERVAL=250
ETCD_ELECTION_TIMEOUT=5000
ETCD_LISTEN_CLIENT_URLS=https://$(endpoint "$host" "$client_port"),https://127.0.0.1:$client_port
ETCD_ADVERTISE_CLIENT_URLS=https://$(endpoint "$host" "$client_port")
ETCD_LISTEN_PEER_URLS=https://$(endpoint "$host" "$peer_port")
ETCD_INITIAL_ADVERTISE_PEER_URLS=https://$(endpoint "$host" "$peer_port")
$(printf "%sCLIENT_CERT_AUTH=true\n" ETCD_ ETCD_PEER_)
$(printf "%sTRUSTED_CA_FILE=$ETCD_SSL/ca.pem\n" ETCD_ ETCD_PEER_)
$(printf "%sCERT_FILE=$ETCD_SSL/member-$host.pem\n" ETCD_ ETCD_PEER_)
$(printf "%sKEY_FILE=$ETCD_SSL/member-$host-key.pem\n" ETCD_ ETCD_PEER_)
ETCDCTL_CACERT=$ETCD_SSL/ca.pem
ETCDCTL_CERT=$ETCD_SSL/admin-$host.pem
ETCDCTL_KEY=$ETCD_SSL/admin-$host-key.pem
ETCDCTL_ENDPOINTS=https://127.0.0.1:$client_port
ENV
}
