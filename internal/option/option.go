// Package option has the table of a run's options. The builder, the inventory, the flags, the digest
// and the manual all read it.
package option

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Row describes an option.
type Row struct {
	// Name is that of its variable.
	Name  string
	Group string
	Kind  Kind
	// Default is empty if there is none.
	Default string
	// IfUnset says what an option that is not set means, where no value would mean the same.
	IfUnset string
	Help    string
	// InDigest marks an option that allows or prevents disruption, so that an approval covers it.
	InDigest bool
	// NotInInventory marks a name that inventories use for other things. It counts only in -e.
	NotInInventory bool
}

// Flag returns the name of the option's flag, without its dashes.
func (r *Row) Flag() string { return strings.ReplaceAll(r.Name, "_", "-") }

// The type of a row says which method of [Values] reads it.
type (
	// Flag is true or false.
	Flag *Row
	// Time is a duration.
	Time *Row
	// Number is a whole number.
	Number *Row
	// Text is one line.
	Text *Row
	// List has several items.
	List *Row
)

var rows []*Row

func add(row Row) *Row {
	rows = append(rows, &row)
	return &row
}

// Rows returns the table.
func Rows() []*Row { return slices.Clone(rows) }

// Named returns nil if no option has the name.
func Named(name string) *Row {
	if i := slices.IndexFunc(rows, func(row *Row) bool { return row.Name == name }); i >= 0 {
		return rows[i]
	}
	return nil
}

// Values are the options that have been set. The zero value has every default.
type Values struct{ set map[*Row][]string }

// With returns a copy in which an option is set. A blank text unsets it. [Values.Errors] reports a bad value.
func (v Values) With(row *Row, items ...string) Values {
	var spelled []string
	for _, item := range items {
		if usual, err := row.Kind.Parse(item); err == nil {
			item = usual
		}
		spelled = append(spelled, item)
	}
	isBlank := !row.Kind.IsList && strings.TrimSpace(strings.Join(items, "")) == ""
	isDefault := row.IfUnset == "" && slices.Equal(spelled, []string{Values{}.Text(row)})
	set := map[*Row][]string{row: spelled}
	for other, value := range v.set {
		if other != row {
			set[other] = value
		}
	}
	if len(items) == 0 || isBlank || isDefault && !row.Kind.IsList {
		delete(set, row)
	}
	if len(set) == 0 {
		return Values{}
	}
	return Values{set}
}

// Errors has one for each value that its option does not take.
func (v Values) Errors() (errs []error) {
	for _, row := range rows {
		if len(v.set[row]) > 1 && !row.Kind.IsList {
			errs = append(errs, fmt.Errorf("%s takes one value", row.Name))
		}
		for _, item := range v.set[row] {
			if _, err := row.Kind.Parse(item); err != nil {
				errs = append(errs, fmt.Errorf("%s is %.80q, and must be %w", row.Name, item, err))
			}
		}
	}
	return errs
}

// IsSet tells a value that the user chose from the default.
func (v Values) IsSet(row *Row) bool { return v.set[row] != nil }

// List returns the items of a list.
func (v Values) List(row List) []string { return slices.Clone(v.set[row]) }

// Text returns the value of a text.
func (v Values) Text(row Text) string {
	if v.IsSet(row) {
		return v.set[row][0]
	}
	usual, _ := row.Kind.Parse(row.Default)
	return usual
}

// On returns the value of a flag.
func (v Values) On(row Flag) bool { return v.Text(Text(row)) == "true" }

// Time returns the value of a duration.
func (v Values) Time(row Time) time.Duration {
	d, _ := time.ParseDuration(v.Text(Text(row)))
	return d
}

// Number returns the value of a number.
func (v Values) Number(row Number) int {
	n, _ := strconv.Atoi(v.Text(Text(row)))
	return n
}

// ForDigest describes the options that an approval covers. It leaves out those that have their
// default, so that a new option does not change every digest.
func (v Values) ForDigest() (lines []string) {
	for _, row := range rows {
		if row.InDigest && v.IsSet(row) {
			lines = append(lines, fmt.Sprintf("option %s %q", row.Name, v.List(row)))
		}
	}
	return lines
}
