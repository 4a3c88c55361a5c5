package noderemove

import "time"

// timing holds the waits that no option sets. Tests shorten them.
type timing struct {
	lease     time.Duration // how long a killed run keeps the lock
	election  time.Duration // how long etcd may lack a leader before its quorum counts as lost
	etcd      time.Duration // how long etcd's refusals are retried
	restart   time.Duration // how long a survivor may take to be healthy after an edit
	reconnect time.Duration // the pause before a reset is taken up again
	poll      time.Duration
}

func defaultTiming() timing {
	return timing{
		lease:     15 * time.Second,
		election:  11 * time.Second,
		etcd:      45 * time.Second,
		restart:   3 * time.Minute,
		reconnect: 5 * time.Second,
		poll:      250 * time.Millisecond,
	}
}

const (
	// callTimeout bounds one call to a part. Parts have shorter deadlines of their own, but a
	// swapped one may have none, and a login may wait for a person to accept a host key.
	callTimeout     = 2 * time.Minute
	resetTimeout    = 30 * time.Minute
	snapshotTimeout = 30 * time.Minute
	// cleanupTimeout bounds what is still done after cancellation.
	cleanupTimeout = 15 * time.Second
	// headStart is how long one survivor is asked alone before the next is asked too.
	headStart = 500 * time.Millisecond
)
