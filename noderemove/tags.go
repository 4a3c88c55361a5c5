package noderemove

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/reset"
)

// The tags of Kubespray's playbook.
const (
	tagPreRemove  = "pre-remove"
	tagEtcd       = "etcd"
	tagReset      = "reset"
	tagPostRemove = "post-remove"
	tagAll        = "all"
)

func (c *config) badTags() error {
	known := []string{tagAll}
	for _, s := range c.steps {
		if !slices.Contains(known, s.tag) {
			known = append(known, s.tag)
		}
	}
	for _, s := range c.builtIn {
		if !slices.Contains(known, string(s.name)) {
			known = append(known, string(s.name))
		}
	}
	known = append(known, reset.Tags()...)
	for _, tag := range slices.Concat(c.tags, c.skipTags) {
		if !slices.Contains(known, tag) {
			return fmt.Errorf("unknown tag %q; the tags are %s", tag, strings.Join(known, ", "))
		}
	}
	return nil
}

func (c *config) selects(tag string) bool {
	return len(c.tags) == 0 || slices.Contains(c.tags, tagAll) || slices.Contains(c.tags, tag)
}

// chooses takes a step's name as a tag too.
func (c *config) chooses(s step) bool {
	name := string(cmp.Or(s.goesWith, s.name))
	named := c.selects(s.tag) || c.selects(name) || s.tag == tagReset && len(resetTagsAmong(c.tags)) > 0
	return named && !slices.ContainsFunc(c.skipTags, func(tag string) bool { return tag == s.tag || tag == name || tag == tagAll })
}

// runs reports whether the operation has one of these steps, and the tags choose it.
func (c *config) runs(names ...Step) bool {
	return slices.ContainsFunc(c.steps, func(s step) bool { return slices.Contains(names, s.name) && c.chooses(s) })
}

func (c *config) resets() bool { return c.resetNodes && !c.poweredOff && c.runs(StepReset) }

func (c *config) logsInToTargets() bool {
	return c.undo || c.resetNodes && !c.poweredOff && c.runs(StepReset, StepAPIServer)
}

func (c *config) resetOptions(layout reset.Layout) reset.Options {
	opts := c.reset
	opts.Layout, opts.SkipTags = layout, resetTagsAmong(c.skipTags)
	if !c.selects(tagReset) {
		opts.Tags = resetTagsAmong(c.tags)
	}
	return opts
}

func resetTagsAmong(tags []string) []string {
	return slices.DeleteFunc(slices.Clone(tags), func(tag string) bool { return !slices.Contains(reset.Tags(), tag) })
}

func (c *config) resetsWhole() bool {
	return c.selects(tagReset) && len(resetTagsAmong(c.skipTags)) == 0
}
