package plan

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kinlease/kinlease/internal/model"
)

func TestOneLateHeartbeatDoesNotShowThatASinksClientIsAlive(t *testing.T) {
	var beats Beats
	var client model.Client
	client.ID = "a"
	client.Sink = true
	for _, step := range []struct {
		beat    int64
		beating int
	}{{5, 0}, {7, 0}, {7, 0}, {8, 1}, {8, 1}} {
		client.Beat = step.beat
		assert.Len(t, beats.Beating([]model.Client{client}), step.beating, "at beat %d", step.beat)
	}
}
