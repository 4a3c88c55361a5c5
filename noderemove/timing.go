package noderemove

import "time"

// The waits that no option sets.
const (
	// leaseDuration is how long a killed run keeps the lock.
	leaseDuration = 15 * time.Second
	// electionTimeout is how long etcd may lack a leader before its quorum counts as lost.
	electionTimeout = 11 * time.Second
	// memberTimeout is how long etcd's refusals are retried.
	memberTimeout = 45 * time.Second
	// restartTimeout is how long a survivor may take to be healthy after an edit.
	restartTimeout = 3 * time.Minute
	// callTimeout bounds one call to a part. Parts have shorter deadlines of their own, but a
	// swapped one may have none, and a login may wait for a person to accept a host key.
	callTimeout     = 2 * time.Minute
	resetTimeout    = 30 * time.Minute
	snapshotTimeout = 30 * time.Minute
	// cleanupTimeout bounds what is still done after cancellation.
	cleanupTimeout = 15 * time.Second

	reconnectPause = 5 * time.Second
	pollPause      = 250 * time.Millisecond
	// headStart is how long one survivor is asked alone before the next is asked too.
	headStart = 500 * time.Millisecond
)
