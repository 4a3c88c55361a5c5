// Package address compares hosts exactly: 10.0.0.2 is not 10.0.0.21, and every spelling of an IPv6
// address is the same address.
package address

import (
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// Split returns the canonical host, and the port if any, of a URL, a host:port or a bare host.
func Split(s string) (host, port string) {
	host = strings.TrimSpace(s)
	if u, err := url.Parse(host); err == nil && u.Host != "" {
		host, port = u.Hostname(), u.Port()
	} else if h, p, err := net.SplitHostPort(host); err == nil {
		host, port = h, p
	}
	if ip, err := netip.ParseAddr(strings.Trim(host, "[]")); err == nil {
		return ip.Unmap().WithZone("").String(), port
	}
	return strings.TrimSuffix(strings.ToLower(host), "."), port
}

// Host is the host that Split returns.
func Host(s string) string {
	host, _ := Split(s)
	return host
}

// Endpoint is the canonical host:port of s.
func Endpoint(s string) string { return net.JoinHostPort(Split(s)) }

// IsIP reports whether the host of s is an address rather than a name.
func IsIP(s string) bool {
	_, err := netip.ParseAddr(Host(s))
	return err == nil
}

// IsLocal reports whether s means "this machine", wherever it is read.
func IsLocal(s string) bool {
	ip, err := netip.ParseAddr(Host(s))
	if err != nil {
		return Host(s) == "localhost"
	}
	return ip.IsUnspecified() || ip == netip.IPv6Loopback() || ip.String() == "127.0.0.1"
}

// Set holds canonical hosts, each once, in the order of adding.
type Set []string

// With returns s and the hosts of more. Those that any machine could claim are left out.
func (s Set) With(more ...string) Set {
	s = slices.Clone(s)
	for _, m := range more {
		if host := Host(m); host != "" && !IsLocal(host) && !slices.Contains(s, host) {
			s = append(s, host)
		}
	}
	return s
}

// HasAny reports whether the host of any of others is in s.
func (s Set) HasAny(others ...string) bool {
	return slices.ContainsFunc(others, s.Has)
}

// HasAll reports whether there are others, and the host of each is in s.
func (s Set) HasAll(others ...string) bool {
	return len(others) > 0 && !slices.ContainsFunc(others, func(other string) bool { return !s.Has(other) })
}

// Has reports whether the host of other is in s.
func (s Set) Has(other string) bool { return slices.Contains(s, Host(other)) }

// IPs returns s without its names.
func (s Set) IPs() Set {
	return slices.DeleteFunc(slices.Clone(s), func(host string) bool { return !IsIP(host) })
}
