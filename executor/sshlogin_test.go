//go:build unix

package executor_test

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/sshtest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func keyFile(t *testing.T, path string, key crypto.PrivateKey, passphrase string) string {
	block := must(ssh.MarshalPrivateKey(key, ""))
	if passphrase != "" {
		block = must(ssh.MarshalPrivateKeyWithPassphrase(key, "", []byte(passphrase)))
	}
	return write(t, path, string(pem.EncodeToMemory(block)))
}

func newHome(t *testing.T) (dotSSH string) {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("SSH_AUTH_SOCK", "")
	return filepath.Join(os.Getenv("HOME"), ".ssh")
}

// startAgent holds the given keys, or else seven that no host knows.
func startAgent(t *testing.T, keys ...crypto.PrivateKey) {
	ring := agent.NewKeyring()
	if len(keys) == 0 {
		for range 7 {
			_, key := sshtest.NewKey()
			keys = append(keys, key)
		}
	}
	for _, key := range keys {
		if err := ring.Add(agent.AddedKey{PrivateKey: key}); err != nil {
			t.Fatal(err)
		}
	}
	t.Chdir(t.TempDir()) // a socket's path must be short
	t.Setenv("SSH_AUTH_SOCK", "agent")
	listener := must(net.Listen("unix", "agent"))
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = agent.ServeAgent(ring, conn)
		}
	}()
}

// withoutCredentials has the host's key, and no way to log in.
func withoutCredentials(server *sshtest.Server) executor.SSHConfig {
	cfg := server.ClientConfig()
	cfg.Signers, cfg.AgentSocket = nil, ""
	return cfg
}

func knownLine(name string, key ssh.PublicKey) string { return knownhosts.Line([]string{name}, key) }

func TestZeroValuesUseTheFilesInHome(t *testing.T) {
	dir, server := newHome(t), serve(t, sshtest.Config{Executor: parrot})
	keyFile(t, filepath.Join(dir, "id_ed25519"), server.ClientKey(), "")
	write(t, filepath.Join(dir, "known_hosts"), "# note\r\nnot a key at all\n"+
		knownLine(knownhosts.HashHostname(knownhosts.Normalize(server.Addr())), server.ClientConfig().HostKeys[0])+"\r\n")
	mustAnswer(t, connect(t, executor.SSHConfig{Host: server.Addr()}))
}

func TestConfiguredCredentialsComeBeforeACrowdedAgent(t *testing.T) {
	dir, server := newHome(t), serve(t, sshtest.Config{Executor: parrot, Password: "secret"})
	startAgent(t)
	cfg := withoutCredentials(server)
	wantError(t, failure(t, cfg), executor.ErrDenied, "refused 7 keys")
	cfg.Password = "secret"
	mustAnswer(t, connect(t, cfg))
	cfg.Password, cfg.KeyFiles = "", []string{"~/absent", keyFile(t, filepath.Join(dir, "key"), server.ClientKey(), "")}
	mustAnswer(t, connect(t, cfg))
}

func TestAgentServesAfterAWrongFileAndForAnEncryptedOne(t *testing.T) {
	dir, server := newHome(t), serve(t, sshtest.Config{Executor: parrot})
	startAgent(t, server.ClientKey())
	_, wrong := sshtest.NewKey()
	cfg := withoutCredentials(server)
	cfg.KeyFiles = []string{keyFile(t, filepath.Join(dir, "wrong"), wrong, "")}
	mustAnswer(t, connect(t, cfg))
	cfg.IdentitiesOnly = true
	wantError(t, failure(t, cfg), executor.ErrDenied, "refused 1 key")
	cfg.KeyFiles = []string{keyFile(t, filepath.Join(dir, "locked"), server.ClientKey(), "phrase")}
	mustAnswer(t, connect(t, cfg))
}

func TestPassphraseIsAskedOnlyForAKeyThatTheHostAccepts(t *testing.T) {
	dir, key := newHome(t), must(rsa.GenerateKey(rand.Reader, 2048))
	server := serve(t, sshtest.Config{Executor: parrot, Adjust: func(c *ssh.ServerConfig) {
		c.PublicKeyAuthAlgorithms = []string{ssh.KeyAlgoRSASHA512}
		c.PublicKeyCallback = func(ssh.ConnMetadata, ssh.PublicKey) (*ssh.Permissions, error) { return nil, nil }
	}})
	cfg := withoutCredentials(server)
	//nolint:staticcheck // This is the format of old keys, whose public half is only in the .pub file.
	old := must(x509.EncryptPEMBlock(rand.Reader, "RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(key), []byte("phrase"), x509.PEMCipherAES128))
	for name, public := range map[string]crypto.PublicKey{"useless": server.ClientKey().Public(), "rsa": key.Public()} {
		write(t, filepath.Join(dir, name), string(pem.EncodeToMemory(old)))
		write(t, filepath.Join(dir, name+".pub"), string(ssh.MarshalAuthorizedKey(must(ssh.NewPublicKey(public)))))
	}
	cfg.KeyFiles = []string{filepath.Join(dir, "useless"), filepath.Join(dir, "rsa")}
	wantError(t, failure(t, cfg), executor.ErrDenied, "rsa needs a passphrase")

	answer := "typo"
	cfg.Passphrase = func(_ context.Context, file string) (string, error) {
		if file != cfg.KeyFiles[1] {
			t.Errorf("asked about %s", file)
		}
		return answer, nil
	}
	wantError(t, failure(t, cfg), executor.ErrDenied, "password incorrect")
	answer = "phrase"
	mustAnswer(t, connect(t, cfg))
}

func TestPasswordLogins(t *testing.T) {
	newHome(t)
	interactive := func(c *ssh.ServerConfig) {
		c.KeyboardInteractiveCallback = func(_ ssh.ConnMetadata, ask ssh.KeyboardInteractiveChallenge) (*ssh.Permissions, error) {
			if answers, err := ask("", "", []string{"Password: "}, []bool{false}); err != nil || answers[0] != "secret" {
				return nil, errors.New("refused")
			}
			return nil, nil
		}
	}
	for _, host := range []sshtest.Config{{Executor: parrot, Password: "secret"}, {Executor: parrot, Adjust: interactive}} {
		server := serve(t, host)
		cfg := withoutCredentials(server)
		cfg.Password = "secret"
		mustAnswer(t, connect(t, cfg))
		cfg.Password = "guess"
		err := failure(t, cfg)
		wantError(t, err, executor.ErrDenied, server.Addr(), "refused the password")
		if strings.Contains(err.Error(), "guess") || server.Connections() != 2 {
			t.Errorf("after %d connections: %v", server.Connections(), err)
		}
	}
}

func certify(authority ssh.Signer, key ssh.PublicKey, kind uint32, principal string) *ssh.Certificate {
	cert := &ssh.Certificate{Key: key, CertType: kind, ValidPrincipals: []string{principal}, ValidBefore: ssh.CertTimeInfinity}
	return must(cert, cert.SignCert(rand.Reader, authority))
}

func ecdsaKey() ssh.Signer {
	return must(ssh.NewSignerFromKey(must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))))
}

func TestUserCertificateBesideTheKeyIsUsed(t *testing.T) {
	dir, authority := newHome(t), ecdsaKey()
	checker := &ssh.CertChecker{IsUserAuthority: func(k ssh.PublicKey) bool {
		return ssh.FingerprintSHA256(k) == ssh.FingerprintSHA256(authority.PublicKey())
	}}
	server := serve(t, sshtest.Config{Executor: parrot, Adjust: func(c *ssh.ServerConfig) { c.PublicKeyCallback = checker.Authenticate }})
	signer, key := sshtest.NewKey()
	cfg := withoutCredentials(server)
	cfg.KeyFiles = []string{keyFile(t, filepath.Join(dir, "key"), key, "")}
	wantError(t, failure(t, cfg), executor.ErrDenied)
	write(t, cfg.KeyFiles[0]+"-cert.pub", string(ssh.MarshalAuthorizedKey(certify(authority, signer.PublicKey(), ssh.UserCert, "deploy"))))
	mustAnswer(t, connect(t, cfg))
}

// checkedAgainst replaces the pinned host key with a file.
func checkedAgainst(t *testing.T, server *sshtest.Server, knownHosts string) executor.SSHConfig {
	cfg := server.ClientConfig()
	cfg.HostKeys, cfg.KnownHostsFiles = nil, []string{write(t, filepath.Join(t.TempDir(), "known"), knownHosts), "~/absent"}
	return cfg
}

func TestAnyOneKnownKeyOfAHostIsEnough(t *testing.T) {
	authority, second := ecdsaKey(), ecdsaKey()
	third := must(ssh.NewSignerFromKey(must(rsa.GenerateKey(rand.Reader, 2048))))
	certified, _ := sshtest.NewKey()
	server := serve(t, sshtest.Config{Executor: parrot, Adjust: func(c *ssh.ServerConfig) {
		c.AddHostKey(second)
		c.AddHostKey(third)
		c.AddHostKey(must(ssh.NewCertSigner(certify(authority, certified.PublicKey(), ssh.HostCert, "127.0.0.1"), certified)))
	}})
	for _, line := range []string{
		knownLine(server.Addr(), server.ClientConfig().HostKeys[0]),
		knownLine(server.Addr(), second.PublicKey()),
		knownLine(server.Addr(), third.PublicKey()),
		"@cert-authority " + knownLine(server.Addr(), authority.PublicKey()),
	} {
		mustAnswer(t, connect(t, checkedAgainst(t, server, line)))
	}
	wantError(t, failure(t, checkedAgainst(t, server, "@cert-authority "+knownLine(server.Addr(), second.PublicKey()))), executor.ErrDenied, "certificate")

	cfg := checkedAgainst(t, server, knownLine("alias", second.PublicKey()))
	cfg.HostKeyAlias = "alias"
	mustAnswer(t, connect(t, cfg))
}

func TestChangedOrRevokedHostKeyIsRefusedWithoutAsking(t *testing.T) {
	server := serve(t, sshtest.Config{Executor: parrot})
	old, _ := sshtest.NewKey()
	for line, want := range map[string]string{
		"\n" + knownLine(server.Addr(), old.PublicKey()):                "known:2",
		"@revoked " + knownLine("*", server.ClientConfig().HostKeys[0]): "revoked",
	} {
		cfg := checkedAgainst(t, server, line)
		cfg.ConfirmHostKey = func(context.Context, string, ssh.PublicKey) (bool, error) { return true, nil }
		for _, cfg.HostKeyChecking = range []executor.HostKeyChecking{executor.HostKeyStrict, executor.HostKeyAcceptNew} {
			wantError(t, failure(t, cfg), executor.ErrDenied, want)
		}
		cfg.HostKeyChecking = executor.HostKeyOff
		mustAnswer(t, connect(t, cfg))
	}
	cfg := server.ClientConfig()
	cfg.HostKeys = []ssh.PublicKey{old.PublicKey()}
	wantError(t, failure(t, cfg), executor.ErrDenied, "does not match any of the configured host keys")
}

func TestNewHostKeyIsRefusedUntilAccepted(t *testing.T) {
	server := serve(t, sshtest.Config{Executor: parrot})
	cfg := checkedAgainst(t, server, "# a last line with no end")
	err := failure(t, cfg)
	wantError(t, err, executor.ErrDenied, "accept-new", ssh.FingerprintSHA256(server.ClientConfig().HostKeys[0]))
	wantError(t, err, executor.ErrUnknownHostKey)
	for _, cfg.HostKeyChecking = range []executor.HostKeyChecking{executor.HostKeyAcceptNew, executor.HostKeyStrict} {
		mustAnswer(t, connect(t, cfg))
	}
}

func TestSharedJumpHostIsAskedAboutOnceHoweverLongTheAnswerTakes(t *testing.T) {
	jump := serve(t, sshtest.Config{Dial: executor.Local{}.DialContext})
	cfg := serve(t, sshtest.Config{Executor: parrot}).ClientConfig()
	cfg.Jump, cfg.Timeout = []executor.SSHConfig{checkedAgainst(t, jump, "")}, time.Second
	var asked atomic.Int32
	cfg.ConfirmHostKey = func(context.Context, string, ssh.PublicKey) (bool, error) {
		asked.Add(1)
		time.Sleep(cfg.Timeout + 100*time.Millisecond)
		return true, nil
	}
	var calls sync.WaitGroup
	for range 4 {
		calls.Go(func() { mustAnswer(t, connect(t, cfg)) })
	}
	if calls.Wait(); asked.Load() != 1 {
		t.Errorf("asked %d times", asked.Load())
	}
}

func TestKnownHostsThatCannotBeReadDoNotMakeAKeyNew(t *testing.T) {
	loop := filepath.Join(t.TempDir(), "known_hosts")
	if err := os.Symlink(loop, loop); err != nil {
		t.Fatal(err)
	}
	cfg := serve(t, sshtest.Config{Shell: realShell}).ClientConfig()
	cfg.HostKeys, cfg.KnownHostsFiles, cfg.HostKeyChecking = nil, []string{loop}, executor.HostKeyAcceptNew
	_, err := run(t, connect(t, cfg), "true")
	wantError(t, err, executor.ErrDenied, loop)
}
