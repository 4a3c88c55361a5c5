package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os/user"
	"regexp"
	"strconv"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
)

// SSHConfig says how to reach a host. Only Host is required: zero values have
// the same defaults as in ssh, but ssh's configuration files are not read.
// Paths may begin with "~/". Printing an SSHConfig shows the user and the
// address, but no secrets.
type SSHConfig struct {
	// Host is a name or an address. It may include a port, as host:port or
	// [v6]:port, which overrides Port.
	Host string
	// Port is 22 if zero.
	Port int
	// User is the current user if empty.
	User string

	// Signers are keys in memory. They are offered first, then KeyFiles, then the agent's keys.
	Signers []ssh.Signer `json:"-"`
	// KeyFiles are private key files. If KeyFiles and Signers are both empty,
	// ~/.ssh/id_* are offered last. A file that cannot be used is skipped, and is
	// named in the error if the login fails.
	KeyFiles []string
	// CertificateFiles are user certificates for any of the keys. KEYFILE-cert.pub
	// is found automatically.
	CertificateFiles []string
	// Passphrase is called for an encrypted key file that the host would accept and
	// the agent does not have. If it is nil, such a file is skipped.
	Passphrase func(ctx context.Context, keyFile string) (string, error) `json:"-"`
	// AgentSocket is $SSH_AUTH_SOCK if empty. With "none", no agent is used.
	AgentSocket string
	// IdentitiesOnly uses only those keys of the agent that are also in KeyFiles.
	IdentitiesOnly bool
	// Password is used for password and keyboard-interactive logins.
	Password string `json:"-"`

	// HostKeyChecking says what to do about a host key that is not known.
	HostKeyChecking HostKeyChecking
	// KnownHostsFiles are ~/.ssh/known_hosts and /etc/ssh/ssh_known_hosts if empty. New keys are added
	// to the first.
	KnownHostsFiles []string
	// HostKeys, if set, are the only host keys that are accepted. No known_hosts
	// file is read then.
	HostKeys []ssh.PublicKey `json:"-"`
	// HostKeyAlias is looked up in KnownHostsFiles in place of the host and port.
	HostKeyAlias string
	// ConfirmHostKey is called, with [HostKeyStrict], for a host that has no known
	// key. A changed key is refused without asking.
	ConfirmHostKey func(ctx context.Context, host string, key ssh.PublicKey) (bool, error) `json:"-"`

	// Jump lists the jump hosts, nearest first. They inherit only Passphrase,
	// ConfirmHostKey and Timeout, unless they set their own.
	Jump []SSHConfig
	// ProxyCommand is run by this machine's sh, and its standard streams are the connection. In it,
	// %h, %p and %r stand for host, port and user, and %% for %. It cannot be combined with Jump.
	ProxyCommand string

	// Timeout limits the time to connect and log in, separately for each jump host
	// and the final host. The time that Passphrase and ConfirmHostKey take does not
	// count. It is 10 seconds if zero.
	Timeout time.Duration
	// KeepAlive is the interval between keepalive messages. It is 5 seconds if
	// zero. If the host does not answer one within four intervals, the connection
	// counts as lost.
	KeepAlive time.Duration
}

// HostKeyChecking is a policy for host keys.
type HostKeyChecking int

const (
	// HostKeyStrict accepts known keys, and those that [SSHConfig.ConfirmHostKey] approves.
	HostKeyStrict HostKeyChecking = iota
	// HostKeyAcceptNew records the key of a new host, and refuses a changed one.
	HostKeyAcceptNew
	// HostKeyOff accepts any key and records none.
	HostKeyOff
)

// String returns "strict", "accept-new" or "off".
func (h HostKeyChecking) String() string {
	switch h {
	case HostKeyAcceptNew:
		return "accept-new"
	case HostKeyOff:
		return "off"
	}
	return "strict"
}

// String returns user@host:port, without the parts that are not set.
func (c SSHConfig) String() string {
	s := c.Host
	if _, _, err := net.SplitHostPort(s); err != nil && c.Port != 0 {
		s = net.JoinHostPort(strings.Trim(s, "[]"), strconv.Itoa(c.Port))
	}
	if c.User != "" {
		s = c.User + "@" + s
	}
	return s
}

// GoString keeps secrets out of %#v.
func (c SSHConfig) GoString() string { return fmt.Sprintf("executor.SSHConfig(%q)", c.String()) }

// plainWord is text that means nothing to a shell and is no option, wherever a ProxyCommand puts it.
var plainWord = regexp.MustCompile(`^[\pL\pN_:][\pL\pN_.:%@+-]*$`)

// route lists the hosts to log in to, with defaults filled in. The last is c's own.
func (c SSHConfig) route() ([]*SSHConfig, error) {
	if err := c.complete(); err != nil {
		return nil, fmt.Errorf("ssh %q: %w", c, err)
	}
	var hops []*SSHConfig
	for i, jump := range c.Jump {
		if i > 0 {
			// As in ssh, the hop before it is the way to a later jump host.
			jump.Jump, jump.ProxyCommand = nil, ""
		}
		if jump.Passphrase == nil {
			jump.Passphrase = c.Passphrase
		}
		if jump.ConfirmHostKey == nil {
			jump.ConfirmHostKey = c.ConfirmHostKey
		}
		jump.Timeout = cmp.Or(jump.Timeout, c.Timeout)
		more, err := jump.route()
		if err != nil {
			return nil, err
		}
		hops = append(hops, more...)
	}
	return append(hops, &c), nil
}

func (c *SSHConfig) complete() error {
	if host, port, err := net.SplitHostPort(c.Host); err == nil {
		n, err := strconv.Atoi(port)
		if err != nil || n == 0 {
			return fmt.Errorf("%q is not a port", port)
		}
		c.Host, c.Port = host, n
	}
	c.Host, c.Port = strings.Trim(c.Host, "[]"), cmp.Or(c.Port, 22)
	c.Timeout, c.KeepAlive = cmp.Or(c.Timeout, 10*time.Second), cmp.Or(c.KeepAlive, 5*time.Second)
	if c.User == "" {
		me, err := user.Current()
		if err != nil {
			return fmt.Errorf("no user is set, and the current user cannot be determined: %w", err)
		}
		c.User = me.Username
	}
	switch {
	case !plainWord.MatchString(c.Host) || strings.Contains(c.Host, "@"):
		return errors.New("the host is not a name or an address")
	case c.Port < 1 || c.Port > 65535:
		return fmt.Errorf("%d is not a port", c.Port)
	case c.Timeout < 0 || c.KeepAlive < 0:
		return errors.New("the timeout and the keepalive interval cannot be negative")
	case c.ProxyCommand != "" && len(c.Jump) > 0:
		return errors.New("set either a jump host or a proxy command, not both")
	case strings.Contains(c.ProxyCommand, "%r") && !plainWord.MatchString(c.User):
		return errors.New("this user name has characters that are not allowed in a proxy command")
	}
	return nil
}

func (c SSHConfig) address() string { return net.JoinHostPort(c.Host, strconv.Itoa(c.Port)) }
