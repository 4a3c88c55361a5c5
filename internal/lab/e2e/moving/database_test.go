//go:build e2e

// Package moving_test moves real volumes on the lab. Run it with `lab test --moving`.
package moving_test

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubenoderemove/kube-noderemove/internal/lab"
)

// volumeManifest is what local-path-provisioner makes. It takes a name, a node and a path.
const volumeManifest = `
apiVersion: v1
kind: PersistentVolume
metadata:
  name: %[1]s
  annotations: {local.path.provisioner/selected-node: %[2]s, pv.kubernetes.io/provisioned-by: rancher.io/local-path}
spec:
  capacity: {storage: 4Gi}
  accessModes: [ReadWriteOnce]
  storageClassName: local-path
  persistentVolumeReclaimPolicy: Delete
  hostPath: {path: %[3]s, type: DirectoryOrCreate}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [%[2]s]}]}]}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: %[1]s}
spec: {volumeName: %[1]s, storageClassName: local-path, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---`

// On an empty directory it would start a new database, as the usual images do.
const postgresManifest = `
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: pg}
spec:
  selector: {matchLabels: {app: pg}}
  template:
    metadata: {labels: {app: pg}}
    spec:
      securityContext: {runAsUser: 65534, runAsGroup: 65534}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: pg-data}}
        - {name: wal, persistentVolumeClaim: {claimName: pg-wal}}
      containers:
        - name: pg
          image: localhost/lab/postgresql:15
          env: [{name: PATH, value: /usr/lib/postgresql/15/bin}, {name: PGDATA, value: /data/pg}]
          command:
            - /bin/sh
            - -ec
            - |
              [ -e /data/pg ] || initdb -U postgres -A trust --data-checksums --waldir /wal/pg
              echo 'host all all all trust' >/data/pg/pg_hba.conf
              exec postgres -h '*' -k ''
          volumeMounts: [{name: data, mountPath: /data}, {name: wal, mountPath: /wal}]
          readinessProbe: {tcpSocket: {port: 5432}, periodSeconds: 1}`

const (
	dataPath = "/opt/local-path-provisioner/pg-data"
	walPath  = "/opt/local-path-provisioner/pg-wal"
)

// database is a PostgreSQL with two claims, and a client that inserts rows without a pause.
type database struct {
	client kubernetes.Interface

	mu           sync.Mutex
	acknowledged []int
	longestPause time.Duration
}

func startDatabase(t *testing.T, l *lab.Lab, workers []string) *database {
	image, err := os.ReadFile(filepath.Join(os.Getenv("LAB_DIR"), "cache", "postgresql.tar"))
	if err != nil {
		t.Fatalf("run this suite with `lab test --moving`: %v", err)
	}
	var imports sync.WaitGroup
	for _, worker := range workers {
		imports.Go(func() {
			if _, err := l.Try(string(image), "ssh", worker, "sudo ctr --namespace k8s.io images import -"); err != nil {
				t.Error(err)
			}
		})
	}
	imports.Wait()
	// The ballast makes the first pass long enough to be interrupted.
	l.Sh(workers[0], fmt.Sprintf("install -d -o 65534 -g 65534 %s %s; head -c 100M /dev/urandom >%[1]s/ballast", dataPath, walPath))
	l.Apply(fmt.Sprintf(volumeManifest, "pg-data", workers[0], dataPath) +
		fmt.Sprintf(volumeManifest, "pg-wal", workers[0], walPath) + postgresManifest)
	db := &database{client: l.Client("cp1")}
	l.Eventually("the database has its table", func() error {
		_, err := db.query(t.Context(), "create table if not exists rows (n int primary key, filler text)")
		return err
	})
	var writer sync.WaitGroup
	writer.Go(func() { db.write(t.Context()) })
	t.Cleanup(writer.Wait)
	return db
}

func (db *database) write(ctx context.Context) {
	var conn *connection
	for n, last := 0, time.Now(); ctx.Err() == nil; n++ {
		var err error
		if conn != nil && n%50 == 0 { // After SIGTERM, PostgreSQL waits for its clients to leave.
			conn.Close()
			conn = nil
		}
		if conn == nil {
			conn, err = db.connect(ctx)
		}
		if err == nil {
			if _, err = conn.query(fmt.Sprintf("insert into rows values (%d, repeat('x', 500))", n)); err != nil {
				conn.Close()
			}
		}
		if err != nil {
			conn = nil
			time.Sleep(200 * time.Millisecond)
			continue
		}
		db.mu.Lock()
		db.acknowledged, db.longestPause, last = append(db.acknowledged, n), max(db.longestPause, time.Since(last)), time.Now()
		db.mu.Unlock()
		time.Sleep(10 * time.Millisecond)
	}
}

func (db *database) rowsSoFar() []int {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.acknowledged
}

// wantEveryRow waits until the database takes writes again, and returns its node.
func (db *database) wantEveryRow(t *testing.T, l *lab.Lab) (node string) {
	t.Helper()
	before := len(db.rowsSoFar())
	l.Eventually("the database takes writes", func() error {
		if len(db.rowsSoFar()) < before+20 {
			return errors.New(l.Do("kubectl", "get", "pods,pv,pvc", "-o", "wide"))
		}
		return nil
	})
	want := db.rowsSoFar()
	rows, err := db.query(t.Context(), "select n from rows")
	if err != nil {
		t.Fatal(err)
	}
	has := map[string]bool{}
	for _, row := range rows {
		has[row] = true
	}
	for _, n := range want {
		if !has[strconv.Itoa(n)] {
			t.Fatalf("the row %d was acknowledged, and is missing; %d of %d are there", n, len(rows), len(want))
		}
	}
	node = l.Do("kubectl", "get", "pod/pg-0", "-o", "jsonpath={.spec.nodeName}")
	db.mu.Lock()
	defer db.mu.Unlock()
	t.Logf("on %s it has all %d acknowledged rows; the longest pause was %.1f s", node, len(want), db.longestPause.Seconds())
	db.longestPause = 0
	return node
}

func (db *database) query(ctx context.Context, sql string) ([]string, error) {
	conn, err := db.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return conn.query(sql)
}

// connection speaks as much of PostgreSQL's protocol as a query with one column needs.
type connection struct {
	net.Conn
	answers *bufio.Reader
}

func (db *database) connect(ctx context.Context) (*connection, error) {
	pod, err := db.client.CoreV1().Pods("default").Get(ctx, "pg-0", metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	if pod.Status.Phase != corev1.PodRunning || pod.Status.PodIP == "" {
		return nil, fmt.Errorf("pg-0 is %s: %v", pod.Status.Phase, pod.Status.ContainerStatuses)
	}
	socket, err := net.DialTimeout("tcp", net.JoinHostPort(pod.Status.PodIP, "5432"), time.Second)
	if err != nil {
		return nil, fmt.Errorf("%w: %v", err, pod.Status.ContainerStatuses)
	}
	conn := &connection{socket, bufio.NewReader(socket)}
	if _, err := conn.exchange("", "\x00\x03\x00\x00user\x00postgres\x00\x00"); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

func (c *connection) query(sql string) ([]string, error) { return c.exchange("Q", sql+"\x00") }

func (c *connection) exchange(kind, body string) (rows []string, err error) {
	_ = c.SetDeadline(time.Now().Add(10 * time.Second))
	_, err = c.Write(append(binary.BigEndian.AppendUint32([]byte(kind), uint32(4+len(body))), body...))
	for header := make([]byte, 5); err == nil && header[0] != 'Z'; {
		if _, err = io.ReadFull(c.answers, header); err != nil {
			break
		}
		message := make([]byte, binary.BigEndian.Uint32(header[1:])-4)
		switch _, err = io.ReadFull(c.answers, message); header[0] {
		case 'D':
			rows = append(rows, string(message[6:]))
		case 'E':
			err = errors.New(strings.ReplaceAll(string(message), "\x00", " "))
		}
	}
	return rows, err
}
