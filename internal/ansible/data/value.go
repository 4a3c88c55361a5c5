// Package data reads the values that Ansible's files hold: YAML 1.1, JSON and Python literals.
//
// A value is nil, a bool, an int, a float64, a string (which may be a template), a [Verbatim], a
// [Vaulted], a []any or a [*Map]. Files hold passwords, so no error here quotes their content.
package data

import (
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
)

// Verbatim is text that is never a template, such as a value tagged !unsafe.
type Verbatim string

// Vaulted is an inline vault value, still encrypted.
type Vaulted string

// Pos is where something was written: a file and line, or a flag.
type Pos struct {
	File string
	Line int
}

func (p Pos) String() string {
	if p.Line == 0 {
		return p.File
	}
	return fmt.Sprintf("%s:%d", p.File, p.Line)
}

// Errorf returns an error that starts with the position.
func (p Pos) Errorf(format string, args ...any) error {
	return p.Wrap(fmt.Errorf(format, args...))
}

// Wrap puts the position in front of an error. It returns nil for nil.
func (p Pos) Wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", p, err)
}

// Entry is a value and the place that set it.
type Entry struct {
	Value any
	Pos   Pos
}

// Map keeps its keys in the order written. A nil Map reads as empty.
type Map struct {
	items []item
	// index exists only in a long map. Most hosts have a few variables, and a Go map for each host
	// would be most of an inventory's memory.
	index map[string]int
}

type item struct {
	key   string
	entry Entry
}

const shortMap = 8

// find returns a key's place, or -1.
func (m *Map) find(key string) int {
	if m.index == nil {
		return slices.IndexFunc(m.items, func(it item) bool { return it.key == key })
	}
	return m.index[key] - 1
}

// Set adds a key, or replaces its value and keeps its place.
func (m *Map) Set(key string, e Entry) {
	if i := m.find(key); i >= 0 {
		m.items[i].entry = e
		return
	}
	if m.items = append(m.items, item{key, e}); len(m.items) <= shortMap {
		return
	}
	if m.index == nil {
		m.index = map[string]int{}
	}
	for i := len(m.index); i < len(m.items); i++ {
		m.index[m.items[i].key] = i + 1
	}
}

// Update sets every key of other.
func (m *Map) Update(other *Map) {
	for key, e := range other.All() {
		m.Set(key, e)
	}
}

// Get returns a key's entry.
func (m *Map) Get(key string) (Entry, bool) {
	if m == nil {
		return Entry{}, false
	}
	if i := m.find(key); i >= 0 {
		return m.items[i].entry, true
	}
	return Entry{}, false
}

// Len is the number of keys.
func (m *Map) Len() int {
	if m == nil {
		return 0
	}
	return len(m.items)
}

// All yields the entries in order.
func (m *Map) All() iter.Seq2[string, Entry] {
	return func(yield func(string, Entry) bool) {
		for i := range m.Len() {
			if !yield(m.items[i].key, m.items[i].entry) {
				return
			}
		}
	}
}

// Text writes a string, number or boolean as Python does. It reports false for anything else.
func Text(v any) (string, bool) {
	switch v := v.(type) {
	case string:
		return v, true
	case int:
		return strconv.Itoa(v), true
	case float64:
		s := strconv.FormatFloat(v, 'f', -1, 64)
		if !strings.ContainsAny(s, ".IN") {
			s += ".0"
		}
		return s, true
	case bool:
		if v {
			return "True", true
		}
		return "False", true
	}
	return "", false
}

// Bool reads a boolean in any of Ansible's spellings. Unlike Ansible, it does not take a typo for false.
func Bool(v any) (value, ok bool) {
	s, _ := Text(v)
	switch strings.ToLower(strings.TrimSpace(s)) {
	case "true", "yes", "on", "1":
		return true, true
	case "false", "no", "off", "0":
		return false, true
	}
	return false, false
}

// Kind names a value's type for a message.
func Kind(v any) string {
	switch v.(type) {
	case nil:
		return "empty"
	case bool:
		return "a boolean"
	case int, float64:
		return "a number"
	case string, Verbatim, Vaulted:
		return "text"
	case []any:
		return "a list"
	}
	return "a map"
}
