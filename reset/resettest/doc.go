// Package resettest has a fake [reset.Resetter] for tests. It runs nothing.
//
// Tell a [Fake] which hosts may be inspected and which must be reset. Any other call fails the
// test, and so does a reset that was expected and did not come.
package resettest
