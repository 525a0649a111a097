package remedy

import (
	"os/exec"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/model"
)

func TestAShellReadsAQuotedWordAsItWas(t *testing.T) {
	bash, err := exec.LookPath("bash")
	if err != nil {
		t.Skip("needs bash")
	}
	for _, text := range []string{"billing", "", "two words", "it's", `$HOME "x" \n *`, "`echo`; echo &", "zürich", "a\x1b[2J7\nb'", "\xff1", "~"} {
		quoted := Quote(text)
		assert.False(t, strings.ContainsFunc(quoted, unicode.IsControl), "%q", quoted)
		out, err := exec.CommandContext(t.Context(), bash, "-c", "printf '[%s]' "+quoted).Output()
		require.NoError(t, err)
		assert.Equal(t, "["+text+"]", string(out))
	}
}

func TestCommandsNameWhatIsNotTheDefault(t *testing.T) {
	orders := model.StreamRef{Name: "orders"}
	assert.Equal(t, "kinlease skip --app 'my app' --leases-table shared --stream orders --shard s1 --record 49/2 --yes",
		App{Name: "my app", LeaseTable: "shared"}.Skip(orders, "s1", model.Checkpoint{Sequence: "49", Sub: 2}))
	assert.Equal(t, "kinlease reset --app a --stream orders --shard s1 --to oldest --table-only --yes",
		App{Name: "a"}.Reopen(orders, "s1"))
	assert.Equal(t, "kinlease reset --app a --stream orders --to 1970-01-01T00:00:01.5Z --yes",
		App{Name: "a"}.Reset(orders, time.UnixMilli(1500)))
}
