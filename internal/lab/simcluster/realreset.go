package simcluster

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/executor"
)

// With Config.RealReset, the library's own resetter sends its scripts. A host executes nothing: it
// picks out the calls at the end of each section, and plays the functions that concern its files.

const callsMarker = "\n# calls\n"

var (
	scriptSection = regexp.MustCompile(`(?s)` + callsMarker + `(.*?)say end\n(' \|)?`)
	shellWord     = regexp.MustCompile(`(?:'[^']*'|"'"|[^\s'"])+|\n`)
	shellQuotes   = regexp.MustCompile(`'([^']*)'|"(')"`)
)

// scriptRun is one script on one host.
type scriptRun struct {
	*Host
	cmd executor.Command
	out strings.Builder
}

func (h *Host) playScript(cmd executor.Command) string {
	r := &scriptRun{Host: h, cmd: cmd}
	for _, section := range scriptSection.FindAllStringSubmatch(cmd.Script, -1) {
		calls := section[1]
		if isQuoted := section[2] != ""; isQuoted {
			calls = strings.ReplaceAll(calls, `'"'"'`, "'")
		}
		var words []string
		for _, word := range shellWord.FindAllString(calls, -1) {
			if word != "\n" {
				words = append(words, shellQuotes.ReplaceAllString(word, "$1$2"))
				continue
			}
			r.read(words[0], words[1:])
			r.change(words[0], words[1:])
			words = nil
		}
		r.say("end")
	}
	return r.out.String()
}

func (r *scriptRun) say(fields ...string) {
	fmt.Fprintf(&r.out, "%d\x00%s\x00", len(fields), strings.Join(fields, "\x00"))
}

func (r *scriptRun) below(dir string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(r.state.Files)), func(p string) bool { return !strings.HasPrefix(p, dir+"/") })
}

func (r *scriptRun) kindOf(at string) string {
	switch content, exists := r.state.Files[at]; {
	case content != "":
		return "file"
	case exists || len(r.below(at)) > 0:
		return "directory"
	}
	return "absent"
}

func (r *scriptRun) read(function string, args []string) {
	files := r.state.Files
	switch function {
	case "look":
		r.say("path", args[0], r.kindOf(args[0]), args[0], "")
	case "list":
		var names []string
		for _, file := range r.below(args[0]) {
			name, _, _ := strings.Cut(file[len(args[0])+1:], "/")
			names = append(names, name)
		}
		slices.Sort(names)
		r.say(append([]string{"entries", args[0]}, slices.Compact(names)...)...)
	case "trace":
		if r.kindOf(args[0]) == "absent" {
			r.say("trace", args[0], "absent")
		} else {
			r.say("trace", args[0], "present", path.Clean(args[0]))
		}
	case "read_files":
		r.say("searched", args[0], args[0])
		for _, file := range append(r.below(args[0]), args[0]) {
			if files[file] != "" {
				r.say("file", file, files[file], "", "1")
			}
		}
	case "show_kube_dirs":
		r.read("trace", []string{"/root/.kube"})
		r.say("kube-dir", "/root/.kube")
	case "settings":
		for _, file := range args[2:] {
			if files[file] != "" {
				r.say("settings", args[0], file, files[file])
			}
		}
	case "text", "certificate":
		r.say(function, args[0], files[args[0]])
	case "tool":
		if args[0] != "nomad" && args[0] != "podman" {
			r.say("tool", args[0], "/usr/bin/"+args[0])
		}
	case "show_users":
		r.say("user", fmt.Sprint(r.state.UID))
	case "show_units":
		r.say("units", "Id=kubelet.service\nLoadState=loaded\nActiveState="+r.kubeletState())
	}
}

func (r *scriptRun) change(function string, args []string) {
	switch function {
	case "stop_units":
		if args[0] == "kubelet.service" {
			r.resetStage(stopKubelet, false)
		}
	case "kill_pods":
		r.resetStage(removePods, false)
	case "keep_ca":
		r.state.Files[args[0]] = args[1]
	case "replace_credential":
		r.state.Files[args[0]] = string(r.cmd.Stdin)
	case "erase_credential":
		r.remove(args[0])
	case "delete_contents":
		r.remove(r.below(args[0])...)
	case "delete_tree", "delete_file":
		for _, at := range args {
			r.remove(append(r.below(at), at)...)
		}
	}
}

func (r *scriptRun) remove(files ...string) {
	for _, file := range files {
		if _, exists := r.state.Files[file]; exists {
			r.cluster.watchReset(r.Host, r.cmd.Name, stageOf(file) == deleteEtcdData)
			delete(r.state.Files, file)
		}
	}
}
