package option

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
)

// Kind is the range of an option.
type Kind struct {
	// Word stands for the value in a help text. It is empty for a boolean.
	Word   string
	IsList bool
	// Parse returns the usual spelling of a value, or of one item of a list. Its error says what the value must be.
	Parse func(string) (string, error)
}

// The ranges that the variables of a host have too.
var (
	Period   = period
	Deadline = deadline
	OneOf    = oneOf
)

var (
	boolean     = Kind{Parse: parseBoolean}
	count       = Kind{Word: "N", Parse: parseCount}
	batchSize   = Kind{Word: "N", Parse: parseBatchSize}
	period      = timeThat("seconds, or a time such as 90s or 6m", func(d time.Duration) bool { return d >= 0 })
	deadline    = timeThat("seconds above 0, or a time such as 90s or 6m", func(d time.Duration) bool { return d > 0 })
	periodOrOff = Kind{Word: "TIME", Parse: parsePeriodOrOff}
	// DrainGracePeriod(300) is 300 ns, which would kill every pod at once.
	gracePeriod = timeThat("seconds, or -1 for each pod's own", func(d time.Duration) bool {
		return d >= time.Second || d <= 0 && d >= -time.Second
	})
	selector   = Kind{Word: "SELECTOR", Parse: parseSelector}
	note       = Kind{Word: "TEXT", Parse: func(s string) (string, error) { return text.Cut(text.Line(s), MaxReason), nil }}
	file       = Kind{Word: "FILE", Parse: func(s string) (string, error) { return s, nil }}
	paths      = Kind{Word: "PATHS", IsList: true, Parse: parseAbsolutePath}
	codesOrAll = Kind{Word: "CODES", IsList: true, Parse: parseCodeOrBoolean}
	losses     = Kind{Word: "LOSSES", IsList: true, Parse: parseLoss}
)

// MaxReason is the length, in bytes, at which a reason is cut.
const MaxReason = 512

func parseBoolean(s string) (string, error) {
	switch strings.ToLower(s) {
	case "true", "yes", "on", "1":
		return "true", nil
	case "false", "no", "off", "0":
		return "false", nil
	}
	return "", errors.New("true or false")
}

func parseCount(s string) (string, error) {
	n, err := strconv.ParseUint(strings.TrimSuffix(s, ".0"), 10, 31)
	if err != nil {
		return "", errors.New("a whole number, 0 or more")
	}
	return strconv.FormatUint(n, 10), nil
}

func parseBatchSize(s string) (string, error) {
	number, isPercentage := strings.CutSuffix(s, "%")
	number, err := parseCount(number)
	switch {
	case s == "all" || number == "0" && !isPercentage:
		return "all", nil
	case err != nil:
		return "", errors.New("a whole number, a percentage such as 20%, or all")
	case isPercentage:
		return number + "%", nil
	}
	return number, nil
}

// BatchSize returns how many of so many targets go at a time.
func (v Values) BatchSize(targets int) int {
	number, isPercentage := strings.CutSuffix(v.Text(Serial), "%")
	n, err := strconv.Atoi(number)
	switch {
	case err != nil:
		n = targets
	case isPercentage:
		n = targets * min(n, 100) / 100
	}
	return max(1, n)
}

// timeThat reads a number as seconds, and anything else as Go and kubectl do.
func timeThat(mustBe string, isInRange func(time.Duration) bool) Kind {
	return Kind{Word: "TIME", Parse: func(s string) (string, error) {
		if _, err := strconv.ParseFloat(s, 64); err == nil {
			s += "s"
		}
		d, err := time.ParseDuration(s)
		if err != nil || !isInRange(d) {
			return "", errors.New(mustBe)
		}
		return d.String(), nil
	}}
}

func parsePeriodOrOff(s string) (string, error) {
	if on, _ := parseBoolean(s); on == "false" || s == "" {
		s = "0"
	}
	return period.Parse(s)
}

func oneOf(choices ...string) Kind {
	return Kind{Word: "NAME", Parse: func(s string) (string, error) {
		if !slices.Contains(choices, s) {
			return "", errors.New("one of " + strings.Join(choices, ", "))
		}
		return s, nil
	}}
}

func parseSelector(s string) (string, error) {
	if _, err := labels.Parse(s); err != nil {
		return "", fmt.Errorf("a label selector such as app=agent (%w)", err)
	}
	return strings.TrimSpace(s), nil
}

// Selector returns nil for an option that is not set, since a blank selector would select everything.
func (v Values) Selector(row Text) (s labels.Selector) {
	if v.IsSet(row) {
		s, _ = labels.Parse(v.Text(row))
	}
	return s
}

func parseAbsolutePath(s string) (string, error) {
	if !strings.HasPrefix(s, "/") || strings.Contains(s, "\n") {
		return "", errors.New("a list of absolute paths")
	}
	return s, nil
}

func parseCodeOrBoolean(s string) (string, error) {
	if on, err := parseBoolean(s); err == nil {
		return on, nil
	}
	if codes := finding.Codes(); !slices.Contains(codes, s) {
		return "", fmt.Errorf("true, false or a list of codes; %.80q is not one of %s", s, strings.Join(codes, ", "))
	}
	return s, nil
}

func parseLoss(s string) (string, error) {
	if err := finding.CheckAcceptable(s); err != nil {
		return "", fmt.Errorf("a list of losses: %w", err)
	}
	return s, nil
}
