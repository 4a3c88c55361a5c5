package draining

import (
	"fmt"
	"time"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
	"github.com/kubenoderemove/kube-noderemove/internal/record"
)

// stopMargin is how much longer than a grace period an attempt lasts, as in Kubespray's defaults.
const stopMargin = time.Minute

func (t Target) attemptTimeout() time.Duration {
	if t.Options.IsSet(option.DrainTimeout) {
		return t.Options.Time(option.DrainTimeout)
	}
	return max(t.Options.Time(option.DrainTimeout), t.Preview.LongestGracePeriod+stopMargin)
}

func (t Target) tries() int {
	if t.Options.On(option.AllowUngraceful) {
		return 1
	}
	return 1 + t.Options.Number(option.DrainRetries)
}

// escalates means that force is used once the attempts are used up.
func (t Target) escalates() bool {
	return t.Options.On(option.DisableEviction) || t.Options.On(option.AllowUngraceful)
}

// DescribeLimits says how much time the pods get.
func (t Target) DescribeLimits() string {
	grace, timeout, delay := "their own grace period", t.attemptTimeout(), t.Options.Time(option.DrainRetryDelay)
	if period := t.Options.Time(option.DrainGracePeriod); period >= 0 {
		grace = fmt.Sprintf("grace %.0fs", period.Seconds())
	}
	if !t.Options.IsSet(option.DrainGracePeriod) && t.Preview.LongestGracePeriod > t.Options.Time(option.DrainGracePeriod) {
		grace += fmt.Sprintf(" to %.0fs", t.Preview.LongestGracePeriod.Seconds())
	}
	detail := fmt.Sprintf("%s, %s of %gs", grace, text.Count(t.tries(), "attempt"), timeout.Seconds())
	if began, marked := record.DrainStarted.On(t.Node.Node()); marked && t.escalates() {
		spent := t.Node.Clock.Since(began)
		used := spent.Round(time.Second).String()
		if spent >= time.Duration(t.tries())*(timeout+delay)-delay {
			used = "all"
		}
		detail += "; earlier runs have used up " + used + " of that time (uncordon the Node to start again)"
	}
	return detail
}

// NoticesOfOptions says which protection the options take away.
func (t Target) NoticesOfOptions() (notices []finding.Finding) {
	live := !kube.IsUnreachable(t.Node.Node())
	ungraceful, poweredOff := t.Options.On(option.AllowUngraceful), t.Options.On(option.PoweredOff)
	warnIf := func(applies bool, code, message string) {
		if applies {
			notices = append(notices, finding.New(code, "%s", message))
		}
	}
	warnIf(live && t.Options.Time(option.DrainGracePeriod) == 0, "no-grace-period",
		"drain_grace_period is 0: its pods are killed immediately")
	warnIf(live && ungraceful, "ungraceful", "allow_ungraceful_removal: it is removed even if pods remain")
	warnIf(live && t.Options.On(option.DisableEviction), "budgets-bypassed",
		"drain_disable_eviction: pods that PodDisruptionBudgets still block after the last attempt are deleted")
	warnIf(!live && !poweredOff, "unreachable", "it is unreachable: its pods may still be running, even after their replacements start")
	warnIf(poweredOff && ungraceful, "ungraceful",
		"allow_ungraceful_removal does not wait for volumes, so the Node may be deleted, with its taint, before they are detached")
	return notices
}
