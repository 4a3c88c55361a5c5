package manual_test

import (
	"cmp"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const root = "../../.."

// files returns the checkout's files with this ending, by their path.
func files(t *testing.T, ending string) map[string]string {
	t.Helper()
	found := map[string]string{}
	err := fs.WalkDir(os.DirFS(root), ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(name, ending) {
			return err
		}
		content, err := os.ReadFile(filepath.Join(root, name))
		found[name] = strings.ReplaceAll(string(content), "\r\n", "\n")
		return err
	})
	if err != nil || len(found) == 0 {
		t.Fatalf("found %d files: %v", len(found), err)
	}
	return found
}

// each calls check with the first group of each match in the manual.
func each(t *testing.T, pattern string, check func(page, match string)) {
	t.Helper()
	matches := 0
	for page, text := range files(t, ".md") {
		for _, groups := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			matches++
			check(page, groups[1])
		}
	}
	if matches == 0 {
		t.Errorf("nothing matches %s", pattern)
	}
}

func TestGoCodeCompilesAndItsTestsPass(t *testing.T) {
	each(t, "(?s)```go\n(.*?)```", func(page, code string) {
		// Vet would first analyse every dependency, which takes minutes with an empty cache.
		args, file := []string{"list", "-export"}, filepath.Join(t.TempDir(), "code.go")
		if strings.Contains(code, "\nfunc Test") {
			args, file = []string{"test", "-vet=off"}, strings.TrimSuffix(file, ".go")+"_test.go"
		}
		if err := os.WriteFile(file, []byte(code), 0o600); err != nil {
			t.Fatal(err)
		}
		if out, err := exec.CommandContext(t.Context(), "go", append(args, file)...).CombinedOutput(); err != nil {
			t.Errorf("%s: %v\n%s", page, err, out)
		}
	})
}

func TestLinksLeadSomewhere(t *testing.T) {
	each(t, `\[[^*\]]+\]\(([^):#]+)[#)]`, func(page, link string) {
		if _, err := os.Stat(filepath.Join(root, path.Dir(page), link)); err != nil {
			t.Errorf("%s: %v", page, err)
		}
	})
}

func TestLinksLeadToHeadings(t *testing.T) {
	pages, punctuation := files(t, ".md"), regexp.MustCompile(`[^\w -]`)
	each(t, `\]\(((?:[^):#]+\.md)?#[^)]+)\)`, func(page, link string) {
		file, anchor, _ := strings.Cut(link, "#")
		text := pages[path.Join(path.Dir(page), cmp.Or(file, path.Base(page)))]
		for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(text, -1) {
			if strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-") == anchor {
				return
			}
		}
		t.Errorf("%s: no heading matches %s", page, link)
	})
}

func TestNamedTestsExist(t *testing.T) {
	var tests strings.Builder
	for _, source := range files(t, "_test.go") {
		tests.WriteString(source)
	}
	each(t, "`((?:Test|Benchmark)[A-Z]\\w+)`", func(page, name string) {
		if !strings.Contains(tests.String(), "func "+name+"(") {
			t.Errorf("%s names %s, which does not exist", page, name)
		}
	})
}
