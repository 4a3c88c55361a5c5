package jinja

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/ansible/data"
	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
)

// referenceSize is the size of a list's item whose value exists already.
const referenceSize = 16

func operate(operator string, left, right Template) Template {
	return func(s Scope) (any, error) {
		values, err := evaluate(s, []Template{left, right})
		if err != nil {
			return nil, err
		}
		a, b := values[0], values[1]
		switch operator {
		case "[]":
			return index(s.Budget(), a, b)
		case "~":
			return join(s.Budget(), values, "")
		case "in":
			return contains(b, a)
		case "==", "!=":
			same, err := equal(a, b)
			return same == (operator == "=="), err
		}
		switch a := a.(type) {
		case int:
			if b, ok := b.(int); ok {
				return arithmetic(operator, a, b)
			}
		case string:
			if _, ok := b.(string); ok && operator == "+" {
				return join(s.Budget(), values, "")
			}
		case []any:
			if b, ok := b.([]any); ok && operator == "+" {
				if err := s.Budget().Produce(referenceSize * (len(a) + len(b))); err != nil {
					return nil, err
				}
				return slices.Concat(a, b), nil
			}
		}
		return nil, fmt.Errorf("cannot apply %s to %s and %s", operator, data.Kind(a), data.Kind(b))
	}
}

func arithmetic(operator string, a, b int) (any, error) {
	if max(a, b) > math.MaxInt32 || min(a, b) < math.MinInt32 {
		return nil, errors.New("a number is too large for arithmetic")
	}
	switch operator {
	case "+":
		return a + b, nil
	case "-":
		return a - b, nil
	case "*":
		return a * b, nil
	case "<":
		return a < b, nil
	case "<=":
		return a <= b, nil
	case ">":
		return a > b, nil
	case ">=":
		return a >= b, nil
	}
	if b == 0 {
		return nil, errors.New("division by zero")
	}
	floor := int(math.Floor(float64(a) / float64(b)))
	if operator == "//" {
		return floor, nil
	}
	return a - floor*b, nil
}

// equal compares as Python does, where 1, 1.0 and True are the same.
func equal(a, b any) (bool, error) {
	values := []any{a, b}
	for i, v := range values {
		switch v := v.(type) {
		case []any, Object:
			return false, fmt.Errorf("cannot compare %s", data.Kind(v))
		case int:
			values[i] = float64(v)
		case bool:
			if values[i] = 0.0; v {
				values[i] = 1.0
			}
		}
	}
	return values[0] == values[1], nil
}

func contains(whole, part any) (any, error) {
	key, isText := part.(string)
	switch whole := whole.(type) {
	case []any:
		for _, item := range whole {
			if same, err := equal(item, part); same || err != nil {
				return same, err
			}
		}
		return false, nil
	case string:
		if isText {
			return strings.Contains(whole, key), nil
		}
	case Object:
		if isText {
			v, err := whole.Get(key)
			_, missing := v.(Undefined)
			return !missing, err
		}
	}
	return nil, fmt.Errorf("cannot look for %s in %s", data.Kind(part), data.Kind(whole))
}

func index(b *input.Budget, whole, key any) (any, error) {
	name, _ := data.Text(key)
	if object, ok := whole.(Object); ok {
		return object.Get(name)
	}
	items, err := sequence(b, whole)
	if errors.Is(err, input.ErrBudget) {
		return nil, err
	}
	i, isNumber := key.(int)
	if i < 0 {
		i += len(items)
	}
	if err != nil || !isNumber || i < 0 || i >= len(items) {
		return Undefined{Name: "item " + name}, nil //nolint:nilerr // As in Jinja, what has no items has none defined.
	}
	return items[i], nil
}

func slice(b *input.Budget, whole any, bounds []any) (any, error) {
	items, err := sequence(b, whole)
	if err != nil {
		return nil, err
	}
	var ends [2]int
	for i, bound := range bounds {
		n, ok := bound.(int)
		if !ok {
			return nil, errors.New("its bounds must be numbers")
		}
		if n < 0 {
			n += len(items)
		}
		ends[i] = min(max(n, 0), len(items))
	}
	items = items[ends[0]:max(ends[0], ends[1])]
	if _, isText := whole.(string); isText {
		return join(b, items, "")
	}
	return items, nil
}

func sequence(b *input.Budget, v any) ([]any, error) {
	switch v := v.(type) {
	case []any:
		return v, nil
	case string:
		if err := b.Produce(input.ItemSize * len(v)); err != nil {
			return nil, err
		}
		return List(strings.Split(v, "")), nil
	}
	return nil, fmt.Errorf("needs a list or text, and got %s", data.Kind(v))
}

// List makes a template's list from strings.
func List(items []string) []any {
	list := make([]any, len(items))
	for i, item := range items {
		list[i] = item
	}
	return list
}

// text refuses null, which would leave a hole in a path, or the word None.
func text(v any) (string, error) {
	s, ok := data.Text(v)
	if !ok {
		return "", fmt.Errorf("a value that is %s cannot be used as text", data.Kind(v))
	}
	return s, nil
}

func join(b *input.Budget, items []any, separator string) (any, error) {
	texts, size := make([]string, len(items)), 0
	for i, item := range items {
		var err error
		if texts[i], err = text(item); err != nil {
			return nil, err
		}
		size += referenceSize + len(texts[i]) + len(separator)
	}
	if err := b.Produce(size); err != nil {
		return nil, err
	}
	return strings.Join(texts, separator), nil
}

func truthy(v any) bool {
	switch v := v.(type) {
	case []any:
		return len(v) > 0
	case interface{ Len() int }:
		return v.Len() > 0
	case Object:
		return true
	}
	return v != nil && v != false && v != 0 && v != 0.0 && v != ""
}
