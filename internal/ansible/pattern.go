package ansible

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubenoderemove/kube-noderemove/internal/ansible/data"
	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
)

// NoMatchError names a part of a pattern that matches nothing.
type NoMatchError struct{ Part string }

func (e *NoMatchError) Error() string {
	return fmt.Sprintf("%q matches no host of the inventory", e.Part)
}

var (
	patternPart = regexp.MustCompile(`(?:[^\s:\[]|\[[^\]]*\]?)+`)
	subscript   = regexp.MustCompile(`^(.+)\[(?:(-?\d+)|(\d*)[:-](\d*))\]$`)
)

// Select returns the hosts that a pattern names. Unlike Ansible it refuses a part that matches
// nothing, and a pattern that only excludes or intersects, which would start from every host.
func (inv *Inventory) Select(pattern string) ([]string, error) {
	parts, err := inv.splitPattern(pattern)
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(parts, adds) {
		return nil, fmt.Errorf("%q would select all other hosts; name the hosts or the group to start from", pattern)
	}
	return inv.evaluate(parts)
}

// Limit returns those of hosts that the argument of --limit keeps. It may only exclude, or be @file.
func (inv *Inventory) Limit(ctx context.Context, hosts []string, limit string) ([]string, error) {
	if file, ok := strings.CutPrefix(limit, "@"); ok {
		var err error
		if limit, err = data.ReadText(ctx, inv.budget, input.ExpandHome(file)); err != nil {
			return nil, err
		}
	}
	parts, err := inv.splitPattern(limit)
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(parts, adds) {
		parts = append(parts, "all")
	}
	// People add localhost for the plays that run there. It is never a target.
	kept, err := inv.evaluate(slices.DeleteFunc(parts, inv.isImplicit))
	return filter(hosts, kept, true), err
}

func adds(part string) bool { return part[0] != '!' && part[0] != '&' }

// isImplicit reports whether Ansible would make up this host because the inventory lacks it.
func (inv *Inventory) isImplicit(name string) bool {
	return slices.Contains([]string{"localhost", "127.0.0.1", "::1"}, name) && inv.hosts[name] == nil && inv.groups[name] == nil
}

func (inv *Inventory) splitPattern(pattern string) (parts []string, _ error) {
	if err := inv.budget.Produce(len(pattern) * input.ItemSize); err != nil {
		return nil, err
	}
	for _, piece := range splitList(strings.ReplaceAll(pattern, "\n", ",")) {
		bare := strings.TrimLeft(piece, "!&")
		if _, err := netip.ParseAddr(bare); err == nil || inv.hosts[bare] != nil || strings.HasPrefix(bare, "~") {
			parts = append(parts, piece)
		} else {
			parts = append(parts, patternPart.FindAllString(piece, -1)...)
		}
	}
	if len(parts) == 0 {
		return nil, errors.New("no host is named")
	}
	return parts, nil
}

// evaluate applies intersections and exclusions last, wherever they stand.
func (inv *Inventory) evaluate(parts []string) ([]string, error) {
	var hosts []string
	for _, part := range parts {
		if !adds(part) {
			continue
		}
		matched, _, err := inv.match(part)
		if err != nil {
			return nil, err
		}
		if len(matched) == 0 {
			return nil, &NoMatchError{part}
		}
		hosts = append(hosts, matched...)
	}
	var excluded []string
	for _, part := range parts {
		if adds(part) {
			continue
		}
		matched, known, err := inv.match(part[1:])
		if err != nil {
			return nil, err
		}
		switch {
		case !known && !inv.isImplicit(part[1:]):
			return nil, &NoMatchError{part[1:]}
		case part[0] == '&':
			hosts = filter(hosts, matched, true)
		default:
			excluded = append(excluded, matched...)
		}
	}
	return filter(Unique(hosts), excluded, false), nil
}

func filter(hosts, others []string, keep bool) []string {
	among := sets.New(others...)
	return slices.DeleteFunc(slices.Clone(hosts), func(name string) bool { return among.Has(name) != keep })
}

// Unique returns the first mention of each name.
func Unique(names []string) (first []string) {
	seen := sets.New[string]()
	for _, name := range names {
		if !seen.Has(name) {
			seen.Insert(name)
			first = append(first, name)
		}
	}
	return first
}

// match also says whether the part named anything, if only an empty group.
func (inv *Inventory) match(part string) (hosts []string, known bool, err error) {
	if inv.hosts[part] != nil {
		return []string{part}, true, nil
	}
	m := subscript.FindStringSubmatch(part)
	if m == nil || part[0] == '~' {
		return inv.matchNames(part)
	}
	hosts, _, err = inv.matchNames(m[1])
	first, last := natural("0"+m[3]), natural(m[4])
	if m[2] != "" {
		if first, _ = strconv.Atoi(m[2]); first < 0 {
			first += len(hosts)
		}
		last = first
	} else if last < 0 {
		last = len(hosts)
	}
	if first < 0 || first >= len(hosts) || last < first {
		return nil, false, err
	}
	return hosts[first:min(last+1, len(hosts))], true, err
}

func (inv *Inventory) matchNames(part string) (hosts []string, known bool, err error) {
	// Every name is compared with the part, and may be listed.
	names := len(inv.hosts) + len(inv.groups)
	if err := inv.budget.Produce(names * (input.ItemSize + len(part))); err != nil {
		return nil, false, err
	}
	glob := strings.ReplaceAll(part, "[!", "[^")
	matches := func(name string) bool {
		ok, _ := path.Match(glob, name)
		return ok
	}
	if expression, ok := strings.CutPrefix(part, "~"); ok {
		re, steps, err := data.Regexp(inv.budget, "^(?:"+expression+")")
		if errors.Is(err, data.ErrRegexp) || expression == "" {
			return nil, false, fmt.Errorf("%q is %w", part, data.ErrRegexp)
		}
		if err := cmp.Or(err, inv.budget.Produce(names*steps)); err != nil {
			return nil, false, err
		}
		matches = re.MatchString
	}
	var groups []string
	for _, g := range inv.groupOrder {
		if matches(g.name) {
			groups = append(groups, g.name)
		}
	}
	hosts = inv.Members(groups...)
	if len(groups) == 0 || strings.ContainsAny(part, "~.?*[") {
		for _, h := range inv.hostOrder {
			if matches(h.name) {
				hosts = append(hosts, h.name)
			}
		}
	}
	return Unique(hosts), len(groups)+len(hosts) > 0, nil
}
