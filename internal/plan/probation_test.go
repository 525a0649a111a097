package plan

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kinlease/kinlease/internal/model"
)

func TestWhoIsOnProbation(t *testing.T) {
	type lifetime struct{ joins, dies int }
	for name, c := range map[string]struct {
		others []lifetime
		joins  int
		held   bool // a second after joining
	}{
		"nobody has died":             {nil, 20, false},
		"one has died young":          {[]lifetime{{1, 3}}, 20, false},
		"two have died together":      {[]lifetime{{1, 6}, {2, 6}}, 20, false},
		"two have died old":           {[]lifetime{{1, 40}, {41, 80}}, 90, false},
		"two have died in a row":      {[]lifetime{{1, 3}, {3, 5}}, 20, true},
		"and that was long ago":       {[]lifetime{{1, 3}, {3, 5}}, 80, false},
		"and it has outlived them":    {[]lifetime{{1, 3}, {3, 5}}, 1, false},
		"two have died minutes apart": {[]lifetime{{1, 3}, {100, 102}}, 110, false},
	} {
		var p probation
		var at time.Time
		newcomer := model.Client{ID: "newcomer", MaxAge: 10 * time.Second}
		for second := range max(c.joins, 20) + 2 {
			at = now.Add(time.Duration(second) * time.Second)
			s := Snapshot{Silence: map[string]time.Duration{}, CheckEvery: time.Second}
			for i, other := range append(c.others, lifetime{c.joins, 1000}) {
				client := newcomer
				if i < len(c.others) {
					client.ID = fmt.Sprint(i)
				}
				if second >= other.joins && second < other.dies+11 {
					s.Clients = append(s.Clients, client)
					s.Silence[client.ID] = time.Duration(max(0, second-other.dies)) * time.Second
				}
			}
			p = p.next(s, at)
		}
		assert.Equal(t, c.held, p.holds(newcomer, 0, at), name)
	}
}
