package finding

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"
)

// All accepts every loss.
const All = "all"

// Name is how accept_losses names this finding alone: its code, and the last word of its object.
func (f Finding) Name() string {
	return strings.TrimSuffix(f.Code+":"+f.Object[strings.LastIndex(f.Object, " ")+1:], ":")
}

// IsAmong reports whether the items of accept_losses name the finding.
func (f Finding) IsAmong(accepted []string) bool {
	return slices.ContainsFunc(accepted, func(item string) bool { return item == All || item == f.Code || item == f.Name() })
}

// CheckAcceptable fails for an item of accept_losses that could never name a loss.
func CheckAcceptable(item string) error {
	var codes []string
	for _, kind := range Kinds() {
		if kind.Severity == Loss {
			codes = append(codes, kind.Code)
		}
	}
	code, object, hasObject := strings.Cut(item, ":")
	if item == All || slices.Contains(codes, code) && (!hasObject || object != "") {
		return nil
	}
	return fmt.Errorf("%q is not a loss; give all, a code or code:namespace/name; the codes are %s", item, strings.Join(codes, ", "))
}

// ErrNotAccepted is what every [LossError] wraps.
var ErrNotAccepted = errors.New("a loss has not been accepted")

// LossError lists the losses that keep a removal from starting or from going on.
type LossError struct{ Losses []Finding }

func (e *LossError) Unwrap() error { return ErrNotAccepted }

// Error gives the losses with the remedies that avoid them, and then the flag that accepts them.
func (e *LossError) Error() string {
	var losses []string
	for _, group := range ByCode(e.Losses) {
		losses = append(losses, "["+group[0].Code+"] "+Fold(group))
	}
	return fmt.Sprintf("nobody has accepted these losses: %s. To accept them, add %s", strings.Join(losses, ". "), e.Flag())
}

// Flag returns the flag that accepts exactly these losses, ready for a shell.
func (e *LossError) Flag() string { return Flag(e.Losses) }

// Flag returns the flag that accepts exactly these losses, ready for a shell.
func Flag(losses []Finding) string {
	return "--accept " + shellescape.Quote(strings.Join(Names(losses), ","))
}

// Names returns the items of accept_losses that name exactly these losses.
func Names(losses []Finding) (names []string) {
	for _, f := range losses {
		if !slices.Contains(names, f.Name()) {
			names = append(names, f.Name())
		}
	}
	return names
}
