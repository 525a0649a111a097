package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAPolicyThatIAMWouldRefuseComesWithAWarning(t *testing.T) {
	// The first stream's name sets the size to the character.
	printWith := func(padding int) (res result, size int) {
		args := []string{"iam-policy", "--for", "tail", "--stream", ordersARN + strings.Repeat("x", padding)}
		for i := range 100 {
			args = append(args, "--stream", fmt.Sprintf("%s-%02d", ordersARN, i))
		}
		res = offline(args...)
		require.Zero(t, res.code, res.stderr)
		decode[policy](t, res.stdout)
		return res, len(strings.NewReplacer(" ", "", "\n", "").Replace(res.stdout))
	}
	_, unpadded := printWith(0)

	fits, size := printWith(6144 - unpadded)
	require.Equal(t, 6144, size)
	assert.Empty(t, fits.stderr)

	tooLarge, _ := printWith(6145 - unpadded)
	assert.Regexp(t, `(?s)6145 characters.*6144.*fewer streams`, tooLarge.stderr)
	assertFits(t, tooLarge.stderr)
}
