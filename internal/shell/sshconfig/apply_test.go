//go:build unix

package sshconfig

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/ansibletest"
)

type config = executor.SSHConfig

// machine writes files below a new home directory. "system" is the system-wide file.
func machine(tb testing.TB, files map[string]string) Env {
	home := tb.TempDir()
	for name, content := range files {
		path := filepath.Join(home, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			tb.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			tb.Fatal(err)
		}
	}
	// This shell runs nothing.
	const shell = "#!/bin/sh\n[ \"$2\" = true ] || [ \"$2\" = 'is n1:7 $X' ]\n"
	if err := os.WriteFile(filepath.Join(home, "shell"), []byte(shell), 0o700); err != nil {
		tb.Fatal(err)
	}
	tb.Setenv("HOME", home)
	tb.Setenv("SHELL", filepath.Join(home, "shell"))
	tb.Setenv("DIR", "/env/DIR")
	tb.Setenv("SOCK", "/env/SOCK")
	systemConfig = filepath.Join(home, "system")
	return Env{Cache: new(Cache), Budget: input.New()}
}

// fields prints all of a configuration, which its own String does not.
type fields config

func TestApply(t *testing.T) {
	me := localUser()
	for name, c := range map[string]struct {
		given      config
		args, file string
		more       map[string]string
		want       config
	}{
		"nothing set stays zero": {want: config{Host: "n1"}},
		"variables beat arguments, which beat files": {
			given: config{User: "var"}, args: "-4 -l arg -p2200 -o ControlMaster=auto",
			file: "User file\nPort 1\nHostName %h.example\nConnectTimeout 7",
			more: map[string]string{"system": "ConnectTimeout 9\nServerAliveInterval 1m"},
			want: config{Host: "n1.example", User: "var", Port: 2200, Timeout: 7 * time.Second, KeepAlive: time.Minute},
		},
		"port in the name": {given: config{Host: "[::1]:23"}, file: "Host ::1\nUser six\nPort 1", want: config{Host: "::1", Port: 23, User: "six"}},
		"patterns": {
			file: "Host n? !n1\nUser negated\nHost n1?\nUser longer\nHost n[1]\nUser class\nHost other\t*1\nUser right",
			want: config{Host: "n1", User: "right"},
		},
		"a file as Windows saves it": {
			file: "\ufeffHOST = n1 # note\r\n\tuser=\"DOMAIN\\a b\"  \r\n  Unknown 'x\r\n", want: config{Host: "n1", User: `DOMAIN\a b`},
		},
		"keys add up and take tokens": {
			given: config{KeyFiles: []string{"/var"}}, args: "-i /arg",
			file: "IdentityFile /%r@%h:%p-%u-%%\nIdentityFile ${DIR}/k\nIdentityFile /arg\nCertificateFile /c\nIdentitiesOnly yes\nIdentityAgent $SOCK",
			want: config{Host: "n1", KeyFiles: []string{"/var", "/arg", "/" + me + "@n1:22-" + me + "-%", "/env/DIR/k"},
				CertificateFiles: []string{"/c"}, IdentitiesOnly: true, AgentSocket: "/env/SOCK"},
		},
		"host keys": {
			args: "-o StrictHostKeyChecking=accept-new -o 'UserKnownHostsFile /a /b' -oHostKeyAlias=k", file: "StrictHostKeyChecking no",
			want: config{Host: "n1", HostKeyChecking: executor.HostKeyAcceptNew, HostKeyAlias: "k", KnownHostsFiles: []string{"/a", "/b", "/etc/ssh/ssh_known_hosts"}},
		},
		"jump hosts take the files but not the arguments": {
			args: "-J gate,ssh://u@[::2]:24 -l arg", file: "Host gate\nHostName 192.0.2.9\nUser keeper\nHost ::2\nProxyJump ignored",
			want: config{Host: "n1", User: "arg", Jump: []config{{Host: "192.0.2.9", User: "keeper"}, {Host: "::2", Port: 24, User: "u"}}},
		},
		"the first kind of proxy wins": {
			args: `-o ProxyCommand="ssh -W %h:%p 'b' # %n %%n"`, file: "ProxyJump gate",
			want: config{Host: "n1", ProxyCommand: "ssh -W %h:%p 'b' # n1 %%n"},
		},
		"proxy turned off": {file: "Host n1\nProxyCommand none\nHost *\nProxyJump gate", want: config{Host: "n1"}},
		"includes": {
			file: "Host other\nInclude never\nHost n1\nInclude conf.d/* absent\nPort 3",
			more: map[string]string{".ssh/never": "User never", ".ssh/conf.d/a": "User a\nHost other", ".ssh/conf.d/b": "User b\nHostName b"},
			want: config{Host: "b", User: "a", Port: 3},
		},
		"a wildcard includes no hidden file": {
			file: "Include conf.d/* conf.d/.p*",
			more: map[string]string{".ssh/conf.d/.DS_Store": "\x00\x00\x00\x01Bud1", ".ssh/conf.d/.port": "Port 3", ".ssh/conf.d/a": "User a"},
			want: config{Host: "n1", User: "a", Port: 3},
		},
		"a command that cannot be run decides only options without bearing": {
			file: "Match exec \"test -S ~/.ssh/%C\"\nControlPath ~/.ssh/%C\nHost *\nPort 3", want: config{Host: "n1", Port: 3},
		},
		"match": {
			file: "Match final host real !user other\nPort 5\nMatch originalhost x,n1 localuser " + me + "\nHostName real\n" +
				"Match exec true\nForwardAgent yes\nMatch host other exec true\nUser u",
			more: map[string]string{"system": "Match final all\nGSSAPIAuthentication yes"},
			want: config{Host: "real", Port: 5},
		},
		"match exec": {
			file: "Port 7\nMatch exec false\nUser no\nMatch !exec false exec \"is %h:%p $X\"\nUser yes", want: config{Host: "n1", Port: 7, User: "yes"},
		},
		"named and general blocks keep their order": {
			file: "Host *\nIdentityFile /1\nHost n1 n1\nIdentityFile /2\nHost n2\nIdentityFile /no\nHost n*\nIdentityFile /3",
			want: config{Host: "n1", KeyFiles: []string{"/1", "/2", "/3"}},
		},
		"-F replaces both files": {
			args: "-F ~/own", file: "User no", more: map[string]string{"own": "Port 4", "system": "User no"}, want: config{Host: "n1", Port: 4},
		},
	} {
		t.Run(name, func(t *testing.T) {
			files := map[string]string{".ssh/config": c.file}
			for name, content := range c.more {
				files[name] = content
			}
			if c.given.Host == "" {
				c.given.Host = "n1"
			}
			got, err := Apply(c.given, c.args, machine(t, files))
			if err != nil || !reflect.DeepEqual(got, c.want) {
				t.Errorf("error %v\n got %+v\nwant %+v", err, fields(got), fields(c.want))
			}
		})
	}
}

func TestExplicitHostKeyCheckingBeatsEverything(t *testing.T) {
	env := machine(t, map[string]string{".ssh/config": "StrictHostKeyChecking no"})
	for _, want := range []executor.HostKeyChecking{executor.HostKeyOff, executor.HostKeyStrict} {
		got, err := Apply(config{Host: "n1"}, "-J gate", env)
		if err != nil || got.HostKeyChecking != want || got.Jump[0].HostKeyChecking != want {
			t.Errorf("got %+v, %v, want %v", fields(got), err, want)
		}
		env.HostKeyChecking = new(executor.HostKeyStrict)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for _, c := range []struct{ args, file, want string }{
		{args: "-o ProxyCommand=ssh gate", want: `"gate" is not an option`},
		{args: "-o 'User=a", want: "quote"},
		{args: "-p", want: "-p has no value"},
		{args: "-z", want: `no option "-z"`},
		{args: "-F /absent/file", want: "/absent/file"},
		{args: "-J a,,b", want: "no name"},
		{file: "\nPort ssh", want: `config:2: port: "ssh" is not a port`},
		{file: "User", want: "config:1: user has no value"},
		{file: "StrictHostKeyChecking nope", want: `"nope"`},
		{file: "IdentityFile %z", want: `"%z"`},
		{file: "Include config", want: "loop"},
		{file: "ProxyJump gate", want: "loop"},
		{file: "Match exec \"test -S %C\"\nPort 3", want: `"%C"`},
		{file: "Match tagged a\nProxyJump gate", want: "Match tagged"},
	} {
		_, err := Apply(config{Host: "n1"}, c.args, machine(t, map[string]string{".ssh/config": c.file}))
		if !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%q, %q: got %v, want %s", c.args, c.file, err, c.want)
		}
	}
}

func TestAHostVisitsOnlyTheBlocksThatCanApplyToIt(t *testing.T) {
	var text strings.Builder
	for i := range 5000 {
		fmt.Fprintf(&text, "Host n%d\nPort %d\nInclude common\n", i, i+1)
	}
	env := machine(t, map[string]string{".ssh/config": text.String() + "Host *\nUser all", ".ssh/common": "User common"})
	if got, err := Apply(config{Host: "n4999"}, "", env); err != nil || got.Port != 5000 || got.User != "common" {
		t.Fatal(got, err)
	}
	dir := input.ExpandHome("~/.ssh")
	if f, err := env.read(source{path: filepath.Join(dir, "config"), includes: dir}); err != nil || len(f.candidates("n7")) != 3 {
		t.Errorf("n7 visits the blocks %v, %v", f.candidates("n7"), err)
	}
}

func FuzzApply(f *testing.F) {
	f.Add(`-o ProxyCommand="nc %h %p" -p 1 -o 'User ""'`, "Match !host a,b final user=c exec %h", "")
	f.Add("-o= -J '' -i %", `IdentityFile "${" \`, "")
	f.Add("-J a,b", "HostName %h%h\nInclude a a a a a a", "Host n1\nInclude ? *\nProxyJump %h,%h")
	env := machine(f, map[string]string{".ssh/config": ""})
	f.Fuzz(func(t *testing.T, args, text, included string) {
		// No file outside the test's directory may be named.
		confine := strings.NewReplacer("/", "_", "..", "_")
		if _, file, _ := parseArgs(args); file != "" {
			return
		}
		for name, content := range map[string]string{"config": text, "a": included} {
			if err := os.WriteFile(input.ExpandHome("~/.ssh/"+name), []byte(confine.Replace(content)), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		ansibletest.WithinBudget(t, func(b *input.Budget) {
			env.Cache, env.Budget = new(Cache), b
			if got, err := Apply(config{Host: "n1"}, args, env); err == nil && got.Host == "" {
				t.Error("the host was lost")
			}
		})
	})
}

func BenchmarkApply(b *testing.B) {
	env := machine(b, map[string]string{".ssh/config": strings.Repeat("Host other-*\nUser u\nIdentityFile ~/k\n", 50)})
	for b.Loop() {
		env.Budget = input.New()
		if _, err := Apply(config{Host: "n1"}, "-o StrictHostKeyChecking=no -J gate", env); err != nil {
			b.Fatal(err)
		}
	}
}
