package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
)

// binder defines a flag that stores into a field. The field's value at that time is the default.
type binder func(set *pflag.FlagSet, name, short, help string)

func bind[T any](define func(*pflag.FlagSet, *T, string, string, T, string), field *T) binder {
	return func(set *pflag.FlagSet, name, short, help string) { define(set, field, name, short, *field, help) }
}

func toggle(field *bool) binder        { return bind((*pflag.FlagSet).BoolVarP, field) }
func single(field *string) binder      { return bind((*pflag.FlagSet).StringVarP, field) }
func repeated(field *[]string) binder  { return bind((*pflag.FlagSet).StringArrayVarP, field) }
func commaList(field *[]string) binder { return bind((*pflag.FlagSet).StringSliceVarP, field) }

func counted(field *int) binder {
	return func(set *pflag.FlagSet, name, short, help string) { set.CountVarP(field, name, short, help) }
}

func valueOf(value *optionValue) binder {
	return func(set *pflag.FlagSet, name, short, help string) {
		if flag := set.VarPF(value, name, short, help); value.Type() == "bool" {
			flag.NoOptDefVal = "true"
		}
	}
}

// optionValue is the flag of an option. That of a list can be repeated.
type optionValue struct {
	*option.Row
	given map[string][]string
}

func (o *optionValue) Type() string   { return cmp.Or(o.Kind.Word, "bool") }
func (o *optionValue) String() string { return strings.Join(o.given[o.Name], ",") }

func (o *optionValue) Set(value string) error {
	items := strings.Split(value, ",")
	if !o.Kind.IsList {
		items, o.given[o.Name] = []string{value}, nil
	}
	for _, item := range items {
		usual, err := o.Kind.Parse(strings.TrimSpace(item))
		if err != nil {
			return fmt.Errorf("it must be %w", err)
		}
		o.given[o.Name] = append(o.given[o.Name], usual)
	}
	return nil
}

func (r flagRow) spellings() []string { return strings.Fields(r.names) }
func (r flagRow) name() string        { return r.spellings()[0] }

// flagRows is the table without its groups.
type flagRows []flagRow

func rowsOf(groups []flagGroup) (rows flagRows) {
	for _, group := range groups {
		rows = append(rows, group.rows...)
	}
	return rows
}

func (rows flagRows) spellings() (all []string) {
	for _, row := range rows {
		all = append(all, row.spellings()...)
	}
	return all
}

func (rows flagRows) define(cmd *cobra.Command) {
	set := cmd.Flags()
	set.SetNormalizeFunc(func(_ *pflag.FlagSet, typed string) pflag.NormalizedName {
		if names := rows.meanings(typed); len(names) == 1 {
			typed = names[0]
		}
		return pflag.NormalizedName(typed)
	})
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && unknown.GetSpecifiedShortnames() == "" {
			if names := rows.meanings(unknown.GetSpecifiedName()); len(names) > 1 {
				return fmt.Errorf("--%s is ambiguous: it could be --%s", unknown.GetSpecifiedName(), strings.Join(names, " or --"))
			}
			if near := text.Near(unknown.GetSpecifiedName(), rows.spellings()); len(near) > 0 {
				return fmt.Errorf("%w (did you mean --%s?)", err, strings.Join(near, " or --"))
			}
		}
		return err
	})
	for _, row := range rows {
		row.to(set, row.name(), row.short, row.help)
		set.Lookup(row.name()).Hidden = row.refused // from completion
		if values := slices.Concat(row.only, row.suggest); len(values) > 0 {
			_ = cmd.RegisterFlagCompletionFunc(row.name(), cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
		}
	}
}

// meanings returns the flags that a long name can stand for: the one with that spelling, or else
// each flag of Ansible's that starts with it.
func (rows flagRows) meanings(typed string) (names []string) {
	for _, row := range rows {
		if slices.Contains(row.spellings(), typed) {
			return []string{row.name()}
		}
		if row.ansible && slices.ContainsFunc(row.spellings(), func(s string) bool { return strings.HasPrefix(s, typed) }) {
			names = append(names, row.name())
		}
	}
	return names
}

// check returns an error for a flag that was given and is refused, blank or out of range.
func (rows flagRows) check(set *pflag.FlagSet) error {
	for _, row := range rows {
		flag := set.Lookup(row.name())
		switch _, meaning := pflag.UnquoteUsage(flag); {
		case !flag.Changed:
		case row.refused:
			return usagef("--%s is not supported: %s", flag.Name, meaning)
		case row.only != nil && !slices.Contains(row.only, flag.Value.String()):
			return usagef("--%s does not take %q: %s", flag.Name, flag.Value, meaning)
		case row.notBlank && isBlank(flag.Value):
			return usagef("--%s is blank", flag.Name)
		}
	}
	return nil
}

func isBlank(value pflag.Value) bool {
	items := []string{value.String()}
	if list, ok := value.(pflag.SliceValue); ok {
		items = list.GetSlice()
	}
	return len(items) == 0 || slices.ContainsFunc(items, func(item string) bool { return strings.TrimSpace(item) == "" })
}
