package data

import (
	"encoding/json"
	"strconv"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
)

// jsonReader walks tokens, because json.Unmarshal keeps neither the order of keys nor their lines.
type jsonReader struct {
	budget  *input.Budget
	decoder *json.Decoder
	text    string
	offset  int64
	at      Pos
}

func parseJSON(b *input.Budget, file, text string) (any, error) {
	// Refusing now saves the time of reading millions of values first.
	if err := b.Fits(input.ItemSize * count(text, ",")); err != nil {
		return nil, FileError(file, err)
	}
	r := jsonReader{budget: b, decoder: json.NewDecoder(strings.NewReader(text)), text: text, at: Pos{file, 1}}
	r.decoder.UseNumber()
	return r.value(0)
}

func (r *jsonReader) token() (json.Token, error) {
	token, err := r.decoder.Token()
	if err != nil {
		return nil, r.at.Errorf("not valid JSON: %w", err)
	}
	end := r.decoder.InputOffset()
	r.at.Line += strings.Count(r.text[r.offset:end], "\n")
	if err := r.budget.Produce(input.ItemSize + int(end-r.offset)); err != nil {
		return nil, r.at.Wrap(err)
	}
	r.offset = end
	return token, nil
}

func (r *jsonReader) value(depth int) (any, error) {
	if depth > MaxDepth {
		return nil, r.at.Errorf("nested deeper than the limit of %d levels", MaxDepth)
	}
	token, err := r.token()
	switch token {
	case json.Delim('{'):
		return r.object(depth)
	case json.Delim('['):
		list := []any{}
		for r.decoder.More() {
			item, err := r.value(depth + 1)
			if err != nil {
				return nil, err
			}
			list = append(list, item)
		}
		_, err := r.token()
		return list, err
	}
	if number, ok := token.(json.Number); ok {
		if n, err := strconv.Atoi(number.String()); err == nil {
			return n, nil
		}
		if f, err := number.Float64(); err == nil {
			return f, nil
		}
		return number.String(), nil
	}
	return token, err
}

func (r *jsonReader) object(depth int) (any, error) {
	m := &Map{}
	for r.decoder.More() {
		token, err := r.token()
		if err != nil {
			return nil, err
		}
		key, _ := token.(string)
		at := r.at
		value, err := r.value(depth + 1)
		if err != nil {
			return nil, err
		}
		m.Set(key, Entry{value, at})
	}
	_, err := r.token()
	// ansible-inventory writes tagged values as objects with one key.
	vaulted, _ := m.Get("__ansible_vault")
	unsafe, _ := m.Get("__ansible_unsafe")
	if s, ok := vaulted.Value.(string); ok {
		return Vaulted(s), err
	}
	if s, ok := unsafe.Value.(string); ok {
		return Verbatim(s), err
	}
	return m, err
}
