package reset

import (
	"slices"
	"strings"
	"testing"
)

func TestWhatIsUnmountedAndInWhichOrder(t *testing.T) {
	for name, tc := range map[string]struct{ mounts, spared, want []string }{
		"deepest first, and not a neighbour or the directory itself": {
			mounts: []string{"1 8:2 / /k ext4", "2 0:5 / /k/a nfs", "3 0:6 / /k/a/b tmpfs", "1 0:7 / /k2/a nfs"},
			want:   []string{"isolate /k/a", "unmount /k/a/b", "unmount /k/a"},
		},
		"a bind from the same file system": {
			mounts: []string{"1 8:1 /data/pv /k/subpath ext4"},
			want:   []string{"unmount /k/subpath"},
		},
		"names with blanks and backslashes": {
			mounts: []string{`1 0:5 / /k/a\040-\040b\012\134040` + "\r tmpfs"},
			want:   []string{"unmount '/k/a - b\n\\040\r'"},
		},
		"a covered mount waits": {
			mounts: []string{"1 0:5 / /k/a/under nfs", "1 0:6 / /k/a tmpfs"},
			want:   []string{"unmount /k/a"},
		},
		"the same place by another path": {
			mounts: []string{"1 8:1 /disk/k /k ext4", "1 0:5 / /disk/k/volume nfs", "1 0:6 / /disk/other nfs"},
			want:   []string{"unmount /disk/k/volume"},
		},
		"a kept mount, and its twin by another path": {
			mounts: []string{"1 8:1 /disk/k /k ext4", "2 0:5 / /k/mine nfs", "1 0:5 / /disk/k/mine nfs"},
			spared: []string{"/k/mine"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			table, err := parseMounts(mountinfo(tc.mounts...))
			if err != nil {
				t.Fatal(err)
			}
			var got []string
			for _, c := range table.releaseCalls(table.under([]string{"/k"}, tc.spared)) {
				got = append(got, c.String())
			}
			if !slices.Equal(got, tc.want) {
				t.Errorf("got %q, want %q", got, tc.want)
			}
		})
	}
}

func TestAnUnreadableMountTableIsNotAnEmptyOne(t *testing.T) {
	for _, text := range []string{"", "Welcome", mountinfo() + "\n2 1 0:5 / /k"} {
		if _, err := parseMounts(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func FuzzAMountIsFoundWhateverItsName(f *testing.F) {
	for _, seed := range []string{"a b", "a\nb", `\040`, " - ", "\r\v\u0085", "\xff*"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		point := "/k/x" + strings.ReplaceAll(name, "/", "")
		table, err := parseMounts(mountinfo("1 0:5 / " + escapeMount(point) + " nfs"))
		if err != nil {
			t.Fatal(err)
		}
		if got := points(table.under([]string{"/k"}, nil)); !slices.Equal(got, []string{point}) {
			t.Errorf("got %q, want %q", got, point)
		}
	})
}
