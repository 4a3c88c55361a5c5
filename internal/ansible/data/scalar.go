package data

import (
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// scalar types a YAML scalar by the rules of YAML 1.1, where the library would follow 1.2.
func scalar(n *yaml.Node, at Pos) (any, error) {
	if n.Style == 0 {
		return plain(n.Value), nil
	}
	switch n.Tag {
	case "!!str", "!!binary", "!!timestamp", "!!python/unicode":
		return n.Value, nil
	case "!!int", "!!float", "!!bool", "!!null":
		return plain(n.Value), nil
	case "!unsafe":
		return Verbatim(n.Value), nil
	case "!vault", "!vault-encrypted":
		return Vaulted(n.Value), nil
	}
	return nil, at.Errorf("unknown YAML tag; a value that starts with ! needs quotes around it")
}

var (
	yamlInt    = regexp.MustCompile(`^[-+]?(0b[01_]+|0[0-7_]*|[1-9][0-9_]*|0x[0-9a-fA-F_]+)$`)
	yamlFloat  = regexp.MustCompile(`^([-+]?[0-9][0-9_]*\.[0-9_]*|\.[0-9][0-9_]*)([eE][-+][0-9]+)?$`)
	yamlBase60 = regexp.MustCompile(`^[1-9][0-9]{0,5}(:[0-5]?[0-9]){1,7}$`)
)

func plain(s string) any {
	switch s {
	case "", "~", "null", "Null", "NULL":
		return nil
	case "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON":
		return true
	case "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF":
		return false
	}
	if !strings.ContainsAny(s[:1], "+-.0123456789") {
		return s
	}
	// Ansible turns 2001:0:0:0:0:0:0:1 into a number in base 60, which nobody means.
	if _, err := netip.ParseAddr(s); err == nil {
		return s
	}
	digits := strings.ReplaceAll(s, "_", "")
	switch {
	case yamlInt.MatchString(s):
		if n, err := strconv.ParseInt(digits, 0, 0); err == nil {
			return int(n)
		}
	case yamlFloat.MatchString(s):
		if f, err := strconv.ParseFloat(digits, 64); err == nil {
			return f
		}
	case yamlBase60.MatchString(s):
		total := 0
		for part := range strings.SplitSeq(s, ":") {
			n, _ := strconv.Atoi(part)
			total = total*60 + n
		}
		return total
	}
	return s
}
