package kube

import (
	"runtime/debug"
	"strings"
)

// FieldManager owns the fields that a run writes.
const FieldManager = "kube-noderemove"

const module = "github.com/kubenoderemove/kube-noderemove"

// Version is that of this module, also in a program that embeds it.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append(info.Deps, &info.Main) {
			if m.Path == module && strings.HasPrefix(m.Version, "v") {
				return m.Version
			}
		}
	}
	return "devel"
}

// UserAgent names the program to the API server.
func UserAgent() string { return FieldManager + "/" + Version() }
