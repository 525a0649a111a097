package scenarios

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/fake"
	"github.com/kinlease/kinlease/internal/suites/rig"
)

func TestAPlanThatIsDeletedBeforeAFollowerReadsItIsWrittenAgain(t *testing.T) {
	rig.Scenario(t, 2, func(t *testing.T, r *rig.Rig) {
		r.AwaitHolding(r.Start("a"), 2)
		heal := r.Break(rig.ServerError, func(c fake.Call) bool {
			return c.Caller == "b" && c.Operation == "GetItem" && rig.Mentions(c, `"plan"`)
		})
		b := r.Start("b")
		time.Sleep(3 * rig.Check)
		require.Zero(t, b.Holds())
		require.True(t, r.DB.DeleteRow(rig.ClientsTable, rig.App, "plan"))
		heal()
		r.Until(rig.Takeover, "b holds a shard", func() bool { return b.Holds() == 1 })
	})
}
