package kubespray

import (
	"errors"
	"strconv"
	"strings"
	"unicode"

	"github.com/kubenoderemove/kube-noderemove/internal/ansible/data"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
)

// kind checks a value and gives it its type: bool, int, string or []string. Nil means unset. The
// error says what the value must be.
type kind func(raw any) (any, error)

func trimmed(raw any) string {
	s, _ := data.Text(raw)
	return strings.TrimSpace(s)
}

func boolean(raw any) (any, error) {
	if b, ok := data.Bool(raw); ok {
		return b, nil
	}
	return nil, errors.New("true or false")
}

func port(raw any) (any, error) {
	if raw == nil || raw == "" {
		return nil, nil
	}
	if n, err := strconv.ParseUint(trimmed(raw), 10, 16); err == nil && n > 0 {
		return int(n), nil
	}
	return nil, errors.New("a port, from 1 to 65535")
}

var toBlanks = strings.NewReplacer("\n", " ", "\t", " ")

func line(raw any) (any, error) {
	if _, scalar := data.Text(raw); !scalar && raw != nil {
		return nil, errors.New("text")
	}
	s := toBlanks.Replace(trimmed(raw))
	if strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsGraphic(r) || r == unicode.ReplacementChar }) {
		return nil, errors.New("UTF-8 text without invisible characters")
	}
	if s == "" {
		return nil, nil
	}
	return s, nil
}

// uncommented catches what looks like a comment under [group:vars], where Ansible keeps it in the value.
func uncommented(raw any) (any, error) {
	value, err := line(raw)
	if s, _ := value.(string); strings.Contains(s, " #") || strings.Contains(s, " ;") {
		return nil, errors.New("a value without a comment; under [group:vars] and in ansible.cfg, a comment needs a line of its own")
	}
	return value, err
}

func word(raw any) (any, error) {
	value, err := uncommented(raw)
	if s, _ := value.(string); strings.ContainsFunc(s, unicode.IsSpace) {
		return nil, errors.New("one word")
	} else if strings.HasPrefix(s, "-") || strings.ContainsAny(s, "\"'`“”‘’,;") {
		return nil, errors.New("a name or an address, without quotes, commas or a leading dash")
	}
	return value, err
}

func secret(raw any) (any, error) {
	s, scalar := data.Text(raw)
	if !scalar && raw != nil {
		return nil, errors.New("text; put it in quotes")
	}
	// A value that was piped into ansible-vault ends in a line break, which no prompt passes on.
	if s = strings.TrimRight(s, "\r\n"); s == "" {
		return nil, nil
	}
	return s, nil
}

func absolutePath(raw any) (any, error) {
	if s := trimmed(raw); !strings.HasPrefix(s, "/") || strings.Contains(s, "\n") {
		return nil, errors.New("an absolute path")
	}
	return uncommented(raw)
}

// itemsOf also takes text, as -e name=value gives it: a,b or ["a", "b"].
func itemsOf(raw any) []any {
	if s, ok := raw.(string); ok {
		raw = data.Literal(s, data.Pos{})
	}
	items, isList := raw.([]any)
	if s, ok := raw.(string); ok {
		for item := range strings.FieldsFuncSeq(s, func(r rune) bool { return r == ',' }) {
			items = append(items, item)
		}
	} else if !isList && raw != nil {
		items = []any{raw}
	}
	return items
}

// judgedBy has an option's range judge a value, and gives it the type that a template expects.
func judgedBy(k option.Kind) kind {
	item := func(raw any) (any, error) {
		if _, err := k.Parse(trimmed(raw)); err != nil {
			return nil, err
		}
		if k.Word == "" {
			return boolean(raw)
		}
		if n, err := strconv.Atoi(strings.TrimSuffix(trimmed(raw), ".0")); err == nil {
			return n, nil
		}
		return uncommented(raw)
	}
	if !k.IsList {
		return item
	}
	return func(raw any) (any, error) {
		var items []string
		for _, raw := range itemsOf(raw) {
			if _, err := item(raw); err != nil {
				return nil, err
			}
			items = append(items, trimmed(raw))
		}
		if items == nil {
			return nil, nil
		}
		return items, nil
	}
}
