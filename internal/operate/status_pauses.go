package operate

import (
	"time"

	"github.com/kinlease/kinlease/internal/model"
	"github.com/kinlease/kinlease/internal/operate/screen"
)

// PauseStatus is one pause. It also holds up its shards' descendants.
type PauseStatus struct {
	// Shards is empty for the whole stream.
	Shards  []string  `json:"shards"`
	Since   time.Time `json:"since"`
	Seconds float64   `json:"seconds"`
	// Reset says that the pause is a reset's own, which `resume` does not end.
	Reset bool `json:"reset"`
	// Command, if set, ends the pause. It is for a shell.
	Command string `json:"command,omitempty"`
}

// addPauses lists a stream's pauses. One is trouble once it has used half of the retention.
func (in *Inspector) addPauses(status *Status, stream *StreamStatus, s *Stream, pauses []model.Pause, now time.Time) {
	for _, pause := range pauses {
		shown := PauseStatus{
			Shards: append([]string{}, pause.Shards...), Since: pause.Since.UTC(),
			Seconds: *seconds(now.Sub(pause.Since)), Reset: pause.ByReset(),
		}
		advice := "Complete the reset"
		if !pause.ByReset() {
			shown.Shards = shown.Shards[:min(1, len(shown.Shards))]
			shown.Command = in.App.Remedy.Resume(s.StreamRef, shown.Shards...) + in.App.AWSFlags
			advice = "Resume it"
		}
		stream.Pauses = append(stream.Pauses, shown)
		if s.hasUsedHalfRetention(shown.Seconds) {
			status.add(Problem{Code: pausedCode, Stream: s.Name, Shards: shown.Shards, Command: shown.Command},
				"The pause of %s has lasted for %s, which is over half of the retention. %s, or raise the retention.",
				DescribeShards(s.Name, shown.Shards), screen.Age(&shown.Seconds), advice)
		}
	}
	for _, c := range in.fleet.clients {
		if len(pauses) > 0 && !c.KnowsPauses() && in.fleet.life[c.ID] != Silent {
			status.add(Problem{Code: pauseIgnored, Client: c.ID, Stream: s.Name},
				"Client %q is of an earlier release. Whenever it leads, the pause of stream %q is ignored.",
				c.Name, s.Name)
		}
	}
}

func (s *Stream) hasUsedHalfRetention(seconds float64) bool {
	return seconds > (s.identity.Retention / 2).Seconds()
}

// notePause marks a shard that is not finished, if a pause holds it up.
func (shard *ShardStatus) notePause(s *Stream, holds *model.Holds, now time.Time) {
	pause, held := holds.On(shard.ID)
	if !held {
		return
	}
	shard.Paused = seconds(now.Sub(pause.Since))
	shard.Trouble = shard.Trouble || s.hasUsedHalfRetention(*shard.Paused)
	if shard.State != waiting {
		shard.State = paused
	}
}
