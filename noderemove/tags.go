package noderemove

import (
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

func (o *options) badTags() error {
	known := append([]string{tagAll, tagPreRemove, tagEtcd, tagReset, tagPostRemove}, reset.Tags()...)
	for _, tag := range slices.Concat(o.tags, o.skipTags) {
		if !slices.Contains(known, tag) {
			return fmt.Errorf("unknown tag %q; the tags are %s", tag, strings.Join(known, ", "))
		}
	}
	return nil
}

func (o *options) selects(tag string) bool {
	return len(o.tags) == 0 || slices.Contains(o.tags, tagAll) || slices.Contains(o.tags, tag)
}

func (o *options) chooses(tag string) bool {
	named := o.selects(tag) || tag == tagReset && len(resetTagsAmong(o.tags)) > 0
	return named && !slices.Contains(o.skipTags, tag) && !slices.Contains(o.skipTags, tagAll)
}

func (o *options) resets() bool { return o.resetNodes && !o.poweredOff && o.chooses(tagReset) }

func (o *options) resetOptions(h Host) reset.Options {
	opts := o.reset
	opts.Layout, opts.SkipTags = h.Layout, resetTagsAmong(o.skipTags)
	if !o.selects(tagReset) {
		opts.Tags = resetTagsAmong(o.tags)
	}
	return opts
}

func resetTagsAmong(tags []string) []string {
	return slices.DeleteFunc(slices.Clone(tags), func(tag string) bool { return !slices.Contains(reset.Tags(), tag) })
}
