package kinlease

import "context"

// room keeps a client to WithMaxShards while a shard that it is giving up still drains. It is nil without that option.
type room chan struct{}

func newRoom(maxShards int) room {
	if maxShards == 0 {
		return nil
	}
	return make(room, maxShards)
}

// place is one shard's share of the room. It is for that shard's goroutine.
type place struct {
	room  room
	taken bool
}

// takeIfFree reports whether the shard now has its place.
func (p *place) takeIfFree() bool {
	if p.room == nil || p.taken {
		return true
	}
	select {
	case p.room <- struct{}{}:
		p.taken = true
	default:
	}
	return p.taken
}

func (p *place) await(ctx context.Context) {
	select {
	case p.room <- struct{}{}:
		p.taken = true
	case <-ctx.Done():
	}
}

func (p *place) leave() {
	if p.taken {
		<-p.room
	}
}
