package fake

import (
	"sync"
	"time"
)

// clientIdleLimit is how long the SDK's transport keeps an idle connection.
const clientIdleLimit = 90 * time.Second

// connections imitates each caller's pools of idle connections, for Options.IdleReset.
type connections struct {
	resetAfter time.Duration

	mu        sync.Mutex
	idleSince map[pool][]time.Time // oldest first
}

type pool struct {
	caller  string
	service Service
}

// take uses the connection that was idle for the shortest time, as net/http does,
// or a new one. It reports whether the server has dropped that connection.
func (c *connections) take(call Call) (dropped bool) {
	if c.resetAfter == 0 {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	p := pool{call.Caller, call.Service}
	last := len(c.idleSince[p]) - 1
	if last < 0 {
		return false
	}
	idle := time.Since(c.idleSince[p][last])
	c.idleSince[p] = c.idleSince[p][:last]
	return idle >= c.resetAfter && idle < clientIdleLimit
}

func (c *connections) giveBack(call Call) {
	if c.resetAfter == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	p := pool{call.Caller, call.Service}
	c.idleSince[p] = append(c.idleSince[p], time.Now())
}
