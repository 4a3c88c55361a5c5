// Package hostreset tests package reset on the lab's workers, over SSH. Its tests have the build
// tag e2e. Each of them uses both workers at once, since restoring one takes longer than a reset.
package hostreset
