package jinja

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/kubenoderemove/kube-noderemove/internal/ansible/data"
)

// function is a filter or method, with the least and the most arguments that it takes.
type function struct {
	least, most int
	apply       func(v any, args []any) (any, error)
}

var filters = map[string]function{
	"mandatory":     {0, 1, func(v any, _ []any) (any, error) { return v, nil }},
	"string":        convert(func(s string) string { return s }),
	"lower":         convert(strings.ToLower),
	"upper":         convert(strings.ToUpper),
	"trim":          convert(strings.TrimSpace),
	"quote":         convert(shellescape.Quote),
	"basename":      convert(func(s string) string { return s[strings.LastIndex(s, "/")+1:] }),
	"dirname":       convert(dirname),
	"expanduser":    convert(data.ExpandHome),
	"ipwrap":        convert(ipwrap),
	"b64decode":     onText(0, 0, b64decode),
	"replace":       onText(2, 2, replace),
	"regex_replace": onText(1, 2, regexReplace),
	"split":         onText(0, 1, split),
	"int":           {0, 0, toInt},
	"bool":          {0, 0, toBool},
	"first":         {0, 0, func(v any, _ []any) (any, error) { return index(v, 0) }},
	"last":          {0, 0, func(v any, _ []any) (any, error) { return index(v, -1) }},
	"list":          {0, 0, func(v any, _ []any) (any, error) { return sequence(v) }},
	"length":        {0, 0, length},
	"join":          {0, 1, joinFilter},
	"ternary":       {2, 2, ternary},
}

var methods = map[string]function{
	"lower":      filters["lower"],
	"upper":      filters["upper"],
	"strip":      filters["trim"],
	"replace":    filters["replace"],
	"split":      filters["split"],
	"startswith": onText(1, 1, func(s string, args []string) (any, error) { return strings.HasPrefix(s, args[0]), nil }),
	"endswith":   onText(1, 1, func(s string, args []string) (any, error) { return strings.HasSuffix(s, args[0]), nil }),
	"get":        {1, 2, get},
}

// unsupported fails only when it is reached: a branch that is not taken may use anything.
func unsupported(what string) Template {
	return func(Scope) (any, error) { return nil, fmt.Errorf("%s is not supported", what) }
}

func call(what string, f function, subject Template, args []Template) Template {
	if f.apply == nil {
		return unsupported(what)
	}
	if len(args) < f.least || len(args) > f.most {
		return unsupported(what + " with these arguments")
	}
	return func(s Scope) (any, error) {
		values, err := evaluate(s, append([]Template{subject}, args...))
		if err != nil {
			return nil, err
		}
		v, err := f.apply(values[0], values[1:])
		if result, _ := v.(string); len(result) > MaxSize {
			err = errTooLarge
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", what, err)
		}
		return v, nil
	}
}

func applyMethod(name string, subject Template, args []Template) Template {
	return call("the method "+name, methods[name], subject, args)
}

func applyFilter(name string, subject Template, args []Template) Template {
	if name != "default" && name != "d" || len(args) > 2 {
		return call("the filter "+name, filters[name], subject, args)
	}
	fallback, emptyToo := constant(""), constant(false)
	if len(args) > 0 {
		fallback = args[0]
	}
	if len(args) > 1 {
		emptyToo = args[1]
	}
	return func(s Scope) (any, error) {
		v, err := orUndefined(subject(s))
		if _, missing := v.(Undefined); missing {
			return fallback(s)
		}
		if err != nil || truthy(v) {
			return v, err
		}
		return choose(emptyToo, fallback, constant(v))(s)
	}
}

func applyTest(name string, subject Template) Template {
	return func(s Scope) (any, error) {
		v, err := orUndefined(subject(s))
		_, missing := v.(Undefined)
		_, isText := v.(string)
		result, known := map[string]bool{"defined": !missing, "undefined": missing, "none": v == nil, "string": isText}[name]
		if !known {
			return unsupported("the test " + name)(s)
		}
		return result, err
	}
}

func applyFunction(name string, args []Template) Template {
	if name != "lookup" || len(args) != 2 {
		return unsupported("this call of " + name)
	}
	return func(s Scope) (any, error) {
		return call("lookup", onText(1, 1, func(plugin string, terms []string) (any, error) {
			return s.Lookup(strings.TrimPrefix(plugin, "ansible.builtin."), terms[0])
		}), args[0], args[1:])(s)
	}
}

func onText(least, most int, f func(s string, args []string) (any, error)) function {
	return function{least, most, func(v any, args []any) (any, error) {
		texts := make([]string, len(args)+1)
		for i, arg := range append([]any{v}, args...) {
			var err error
			if texts[i], err = text(arg); err != nil {
				return nil, err
			}
		}
		return f(texts[0], texts[1:])
	}}
}

func convert(f func(string) string) function {
	return onText(0, 0, func(s string, _ []string) (any, error) { return f(s), nil })
}

// dirname is Python's, which unlike path.Dir leaves dots alone.
func dirname(s string) string {
	dir := s[:strings.LastIndex(s, "/")+1]
	if trimmed := strings.TrimRight(dir, "/"); trimmed != "" {
		return trimmed
	}
	return dir
}

func ipwrap(s string) string {
	if addr, err := netip.ParseAddr(s); err == nil && addr.Is6() {
		return "[" + s + "]"
	}
	return s
}

func b64decode(s string, _ []string) (any, error) {
	raw, err := base64.StdEncoding.DecodeString(s)
	return string(raw), err
}

func replace(s string, args []string) (any, error) {
	if strings.Count(s, args[0])*len(args[1]) > MaxSize {
		return nil, errTooLarge
	}
	return strings.ReplaceAll(s, args[0], args[1]), nil
}

var backreference = regexp.MustCompile(`\\(\d+)|\\g<(\w+)>`)

func regexReplace(s string, args []string) (any, error) {
	re, err := regexp.Compile(args[0])
	if err != nil {
		return nil, errors.New("the expression is not valid RE2")
	}
	replacement := strings.ReplaceAll(strings.Join(args[1:], ""), "$", "$$")
	replacement = backreference.ReplaceAllString(replacement, "$${$1$2}")
	// Python also replaces an empty match at the end of another match, and Go does not.
	matches := re.FindAllStringIndex(s, -1)
	emptyAfterMatch := re.MatchString("") && !strings.HasPrefix(args[0], "^") && len(matches) > 0 && matches[0][0] < matches[0][1]
	if emptyAfterMatch || strings.Contains(replacement, `\`) {
		return nil, errors.New("the result could differ from Python's; anchor the expression with ^ and use only \\1 escapes")
	}
	if (len(s)+1)*len(replacement) > MaxSize {
		return nil, errTooLarge
	}
	return re.ReplaceAllString(s, replacement), nil
}

func split(s string, args []string) (any, error) {
	if len(args) == 0 {
		return List(strings.Fields(s)), nil
	}
	return List(strings.Split(s, args[0])), nil
}

// toInt and toBool refuse what Ansible would turn into 0 and false.
func toInt(v any, _ []any) (any, error) {
	s, _ := data.Text(v)
	whole, _, _ := strings.Cut(strings.TrimSpace(s), ".")
	n, err := strconv.Atoi(whole)
	if err != nil || strings.Count(s, ".") > 1 {
		return nil, errors.New("the value is not a number")
	}
	return n, nil
}

func toBool(v any, _ []any) (any, error) {
	b, ok := data.Bool(v)
	if !ok && truthy(v) {
		return nil, errors.New("the value is neither true nor false")
	}
	return b, nil
}

func length(v any, _ []any) (any, error) {
	items, err := sequence(v)
	return len(items), err
}

func joinFilter(v any, args []any) (any, error) {
	items, err := sequence(v)
	if err != nil {
		return nil, err
	}
	separator := ""
	if len(args) > 0 {
		separator, _ = data.Text(args[0])
	}
	return join(items, separator)
}

func ternary(v any, args []any) (any, error) {
	if truthy(v) {
		return args[0], nil
	}
	return args[1], nil
}

func get(v any, args []any) (any, error) {
	item, err := index(v, args[0])
	if _, missing := item.(Undefined); missing {
		return append(args, nil)[1], nil
	}
	return item, err
}
