package finding

import "slices"

// The codes that code outside their own check asks for.
const (
	LastCopy          = "last-copy"
	DeletedWithNode   = "deleted-with-node"
	BarePod           = "bare-pod"
	DoNotDisrupt      = "do-not-disrupt"
	JobLosesWork      = "job-loses-work"
	NoRoom            = "no-room"
	ManagedNode       = "managed-node"
	LastReflector     = "last-route-reflector"
	RebootLosesQuorum = "reboot-loses-quorum"
	NotChecked        = "not-checked"
)

// Kind is a row of the table of codes. docs/findings.md is generated from that table.
type Kind struct {
	Code string
	// Severity is the usual one. A check may report a harmless case of a loss as a notice.
	Severity Severity
	Traits   Trait
	// Meaning is for the manual, in Markdown.
	Meaning string
}

// Trait is a set of properties of a code.
type Trait int

// The traits.
const (
	// Passes means that the finding may go away with no change by a person.
	Passes Trait = 1 << iota
	// CausedByDeath means that the loss has already happened if the Node is dead.
	CausedByDeath
)

// Has reports whether the code has a trait.
func (k Kind) Has(t Trait) bool { return k.Traits&t != 0 }

// Kinds returns the whole table.
func Kinds() []Kind {
	return slices.Concat(drainKinds, removalKinds, controlPlaneKinds, resetKinds, moveKinds)
}

// Codes returns every code, sorted.
func Codes() (codes []string) {
	for _, kind := range Kinds() {
		codes = append(codes, kind.Code)
	}
	slices.Sort(codes)
	return codes
}

// KindOf returns a code's row. The code of a replaced component has none, and is a notice.
func KindOf(code string) Kind {
	for _, kind := range Kinds() {
		if kind.Code == code {
			return kind
		}
	}
	return Kind{Code: code, Severity: Notice}
}
