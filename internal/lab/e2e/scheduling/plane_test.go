//go:build e2e

package scheduling

import (
	"bytes"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/etcdtest"
)

// startControlPlane runs etcd, kube-apiserver and kube-scheduler on loopback until the test ends.
func startControlPlane(t *testing.T) kubernetes.Interface {
	kubeBin, etcd := os.Getenv("LAB_KUBE_BIN"), os.Getenv("LAB_ETCD_BIN")
	if kubeBin == "" || etcd == "" {
		t.Fatal("the control plane's programs are unknown: run this test with `internal/lab/lab test --scheduler`")
	}
	dir := t.TempDir()
	write := func(name string, content []byte) string {
		must(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
		return filepath.Join(dir, name)
	}
	start := func(program string, args ...string) {
		var output bytes.Buffer
		cmd := exec.CommandContext(t.Context(), program, args...)
		cmd.Stdout, cmd.Stderr = &output, &output
		cmd.Env, cmd.SysProcAttr = append(os.Environ(), "GOGC=400"), &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		must(t, cmd.Start())
		t.Cleanup(func() {
			if err := cmd.Wait(); cmd.ProcessState.Exited() {
				t.Errorf("%s ended by itself: %v\n%s", program, err, output.Bytes()[max(0, output.Len()-2000):])
			}
		})
	}

	ports := freePorts(t, 3)
	store, peer := "http://127.0.0.1:"+ports[0], "http://127.0.0.1:"+ports[1]
	start(etcd, "--data-dir", filepath.Join(dir, "etcd"), "--unsafe-no-fsync", "--log-level=error", "--listen-client-urls", store,
		"--advertise-client-urls", store, "--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default="+peer)

	authority := etcdtest.NewAuthority("kubernetes")
	server, admin := authority.Issue("kube-apiserver", "127.0.0.1"), authority.Issue("admin")
	cert, key := write("server.crt", server.Cert), write("server.key", server.Key)
	start(filepath.Join(kubeBin, "kube-apiserver"), "--etcd-servers", store, "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1",
		"--secure-port", ports[2], "--endpoint-reconciler-type=none", "--tls-cert-file", cert, "--tls-private-key-file", key,
		"--client-ca-file", write("ca.crt", authority.PEM), "--service-account-issuer=lab", "--service-account-key-file", cert,
		"--service-account-signing-key-file", key, "--service-cluster-ip-range=10.96.0.0/24", "--enable-priority-and-fairness=false",
		// No controller is there to create service accounts, or to take the taint off a new Node.
		"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition")

	kubeconfig := filepath.Join(dir, "kubeconfig")
	must(t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:  map[string]*clientcmdapi.Cluster{"lab": {Server: "https://127.0.0.1:" + ports[2], CertificateAuthorityData: authority.PEM}},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{"lab": {ClientCertificateData: admin.Cert, ClientKeyData: admin.Key}},
		Contexts:  map[string]*clientcmdapi.Context{"lab": {Cluster: "lab", AuthInfo: "lab"}}, CurrentContext: "lab",
	}, kubeconfig))
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	must(t, err)
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	client := kubernetes.NewForConfigOrDie(config)
	eventually(t, "the API server is ready", func() error {
		return client.Discovery().RESTClient().Get().AbsPath("/readyz").Do(t.Context()).Error()
	})
	start(filepath.Join(kubeBin, "kube-scheduler"), "--kubeconfig", kubeconfig, "--leader-elect=false", "--secure-port=0", "--kube-api-qps=1000")
	return client
}

func freePorts(t *testing.T, n int) (ports []string) {
	for range n {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		ports = append(ports, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
		defer listener.Close() // Each stays open until all are chosen, so that they differ.
	}
	return ports
}

func eventually(t *testing.T, what string, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(30 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("waiting until %s: %v", what, err)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
