package remaining

import (
	"errors"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// kubeadmConfig edits the tree and not a typed configuration, so that fields of any version survive.
// A file that does not parse is left alone.
func (r *rewriter) kubeadmConfig() {
	var out strings.Builder
	decoder, encoder := yaml.NewDecoder(strings.NewReader(r.result)), yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			break
		}
		r.walk(&document)
		if err != nil || encoder.Encode(&document) != nil {
			r.steps = nil
			return
		}
	}
	if encoder.Close() == nil && len(r.steps) > 0 {
		r.result = out.String()
	}
}

func (r *rewriter) walk(node *yaml.Node) {
	for i, child := range node.Content {
		if node.Kind == yaml.MappingNode && i%2 == 1 {
			key := node.Content[i-1].Value
			if key == "value" { // extraArgs are name and value pairs since v1beta4
				key = field(node, "name")
			}
			r.setting(key, child)
		}
		r.walk(child)
	}
}

func field(mapping *yaml.Node, name string) string {
	for pair := range slices.Chunk(mapping.Content, 2) {
		if pair[0].Value == name {
			return pair[1].Value
		}
	}
	return ""
}

func (r *rewriter) setting(key string, value *yaml.Node) {
	switch key {
	case "controlPlaneEndpoint", "apiServerEndpoint":
		value.Value = r.endpoint(key, value.Value)
	case "etcd-servers", "etcd-servers-overrides":
		value.Value = r.list(key, value.Value)
	case "endpoints", "httpEndpoints", "certSANs", "serverCertSANs", "peerCertSANs":
		var items []string
		for _, item := range value.Content {
			items = append(items, item.Value)
		}
		if strings.HasSuffix(key, "SANs") { // a list of names may become empty
			items = append(items, "")
		}
		kept := r.without(key, items)
		value.Content = slices.DeleteFunc(value.Content, func(item *yaml.Node) bool { return !slices.Contains(kept, item.Value) })
	}
}
