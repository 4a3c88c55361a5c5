package jinja

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/kubenoderemove/kube-noderemove/internal/ansible/data"
	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
)

// function is a filter or method, with the least and the most arguments that it takes.
type function struct {
	least, most int
	apply       func(b *input.Budget, v any, args []any) (any, error)
}

var filters = map[string]function{
	"mandatory":     {0, 1, func(_ *input.Budget, v any, _ []any) (any, error) { return v, nil }},
	"string":        convert(func(s string) string { return s }),
	"lower":         convert(strings.ToLower),
	"upper":         convert(strings.ToUpper),
	"trim":          convert(strings.TrimSpace),
	"quote":         convert(shellescape.Quote),
	"basename":      convert(func(s string) string { return s[strings.LastIndex(s, "/")+1:] }),
	"dirname":       convert(dirname),
	"expanduser":    convert(input.ExpandHome),
	"ipwrap":        convert(ipwrap),
	"b64decode":     onText(0, 0, b64decode),
	"replace":       onText(2, 2, replace),
	"regex_replace": onText(1, 2, regexReplace),
	"split":         onText(0, 1, split),
	"int":           {0, 0, toInt},
	"bool":          {0, 0, toBool},
	"first":         {0, 0, func(b *input.Budget, v any, _ []any) (any, error) { return index(b, v, 0) }},
	"last":          {0, 0, func(b *input.Budget, v any, _ []any) (any, error) { return index(b, v, -1) }},
	"list":          {0, 0, func(b *input.Budget, v any, _ []any) (any, error) { return sequence(b, v) }},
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
	"startswith": compare(strings.HasPrefix),
	"endswith":   compare(strings.HasSuffix),
	"get":        {1, 2, get},
}

// unsupported fails only when it is reached: a branch that is not taken may use anything.
func unsupported(what string) Template {
	return func(Scope) (any, error) { return nil, fmt.Errorf("%s is %w", what, ErrUnsupported) }
}

func call(what string, f function, subject Template, args arguments) Template {
	if f.apply == nil {
		return unsupported(what)
	}
	if len(args.list) < f.least || len(args.list) > f.most || len(args.named) > 0 {
		return unsupported(what + " with these arguments")
	}
	return func(s Scope) (any, error) {
		values, err := evaluate(s, append([]Template{subject}, args.list...))
		if err != nil {
			return nil, err
		}
		v, err := f.apply(s.Budget(), values[0], values[1:])
		if err != nil {
			return nil, fmt.Errorf("%s: %w", what, err)
		}
		return v, nil
	}
}

func applyMethod(name string, subject Template, args arguments) Template {
	return call("the method "+name, methods[name], subject, args)
}

func applyFilter(name string, subject Template, args arguments) Template {
	if name != "default" && name != "d" {
		return call("the filter "+name, filters[name], subject, args)
	}
	emptyToo := args.take(1, "boolean", constant(false))
	fallback := args.take(0, "default_value", constant(""))
	if len(args.list)+len(args.named) > 0 {
		return unsupported("the filter " + name + " with these arguments")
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

func applyFunction(name string, args arguments) Template {
	fallback := args.take(-1, "default", nil)
	if name != "lookup" || len(args.list) != 2 || len(args.named) > 0 {
		return unsupported("this call of " + name)
	}
	return func(s Scope) (any, error) {
		return call("lookup", onText(1, 1, func(_ *input.Budget, plugin string, terms []string) (any, error) {
			return lookup(s, strings.TrimPrefix(plugin, "ansible.builtin."), terms[0], fallback)
		}), args.list[0], arguments{list: args.list[1:]})(s)
	}
}

func lookup(s Scope, plugin, term string, fallback Template) (v any, err error) {
	if plugin == "vars" {
		v, err = orUndefined(s.Get(term))
	} else {
		v, err = orUndefined(s.Lookup(plugin, term))
	}
	_, missing := v.(Undefined)
	switch {
	case missing && fallback != nil:
		return fallback(s)
	case missing && plugin == "env":
		return "", nil
	}
	return v, err
}

func onText(least, most int, f func(b *input.Budget, s string, args []string) (any, error)) function {
	return function{least, most, func(b *input.Budget, v any, args []any) (any, error) {
		texts := make([]string, len(args)+1)
		for i, arg := range append([]any{v}, args...) {
			var err error
			if texts[i], err = text(arg); err != nil {
				return nil, err
			}
		}
		// Most results are about as long as the text. Quoting can make one five times as long.
		if err := cmp.Or(b.Fits(5*len(texts[0])), b.Produce(len(texts[0]))); err != nil {
			return nil, err
		}
		return f(b, texts[0], texts[1:])
	}}
}

func convert(f func(string) string) function {
	return onText(0, 0, func(_ *input.Budget, s string, _ []string) (any, error) { return f(s), nil })
}

func compare(f func(s, other string) bool) function {
	return onText(1, 1, func(_ *input.Budget, s string, args []string) (any, error) { return f(s, args[0]), nil })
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

func b64decode(_ *input.Budget, s string, _ []string) (any, error) {
	raw, err := base64.StdEncoding.DecodeString(s)
	return string(raw), err
}

func replace(b *input.Budget, s string, args []string) (any, error) {
	if err := b.Produce(strings.Count(s, args[0]) * len(args[1])); err != nil {
		return nil, err
	}
	return strings.ReplaceAll(s, args[0], args[1]), nil
}

var backreference = regexp.MustCompile(`\\(\d+)|\\g<(\w+)>`)

func regexReplace(b *input.Budget, s string, args []string) (any, error) {
	re, steps, err := data.Regexp(b, args[0])
	if err != nil {
		return nil, err
	}
	// Each match may search the whole text, and each byte of the replacement may copy a part of it.
	perMatch := (len(s) + 1) * (steps + len(strings.Join(args[1:], "")))
	if err := cmp.Or(b.Fits(perMatch), b.Fits(input.ItemSize*len(args[len(args)-1]))); err != nil {
		return nil, err
	}
	perMatch += input.ItemSize
	matches := re.FindAllStringIndex(s, b.Left().Produced/perMatch+1)
	if err := b.Produce(max(1, len(matches)) * perMatch); err != nil {
		return nil, err
	}
	replacement := strings.ReplaceAll(strings.Join(args[1:], ""), "$", "$$")
	replacement = backreference.ReplaceAllString(replacement, "$${$1$2}")
	// Python also replaces an empty match at the end of another match, and Go does not.
	emptyAfterMatch := re.MatchString("") && !strings.HasPrefix(args[0], "^") && len(matches) > 0 && matches[0][0] < matches[0][1]
	if emptyAfterMatch || strings.Contains(replacement, `\`) {
		return nil, errors.New("the result could differ from Python's; anchor the expression with ^ and use only \\1 escapes")
	}
	return re.ReplaceAllString(s, replacement), nil
}

func split(b *input.Budget, s string, args []string) (any, error) {
	parts := strings.FieldsSeq(s)
	if len(args) > 0 {
		parts = strings.SplitSeq(s, args[0])
	}
	list := []any{}
	for part := range parts {
		if err := b.Produce(2 * input.ItemSize); err != nil {
			return nil, err
		}
		list = append(list, part)
	}
	return list, nil
}

// toInt and toBool refuse what Ansible would turn into 0 and false.
func toInt(_ *input.Budget, v any, _ []any) (any, error) {
	s, _ := data.Text(v)
	whole, _, _ := strings.Cut(strings.TrimSpace(s), ".")
	n, err := strconv.Atoi(whole)
	if err != nil || strings.Count(s, ".") > 1 {
		return nil, errors.New("the value is not a number")
	}
	return n, nil
}

func toBool(_ *input.Budget, v any, _ []any) (any, error) {
	b, ok := data.Bool(v)
	if !ok && truthy(v) {
		return nil, errors.New("the value is neither true nor false")
	}
	return b, nil
}

func length(b *input.Budget, v any, _ []any) (any, error) {
	items, err := sequence(b, v)
	return len(items), err
}

func joinFilter(b *input.Budget, v any, args []any) (any, error) {
	items, err := sequence(b, v)
	if err != nil {
		return nil, err
	}
	separator := ""
	if len(args) > 0 {
		separator, _ = data.Text(args[0])
	}
	return join(b, items, separator)
}

func ternary(_ *input.Budget, v any, args []any) (any, error) {
	if truthy(v) {
		return args[0], nil
	}
	return args[1], nil
}

func get(b *input.Budget, v any, args []any) (any, error) {
	item, err := index(b, v, args[0])
	if _, missing := item.(Undefined); missing {
		return append(args, nil)[1], nil
	}
	return item, err
}
