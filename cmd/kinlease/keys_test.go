package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/suites/rig"
)

const keyARN = "arn:aws:kms:us-east-1:000000000000:key/1234-abcd"

// keyVerdicts returns the first word of each line that is about decrypting.
func keyVerdicts(output string) (verdicts []string) {
	for line := range strings.Lines(output) {
		if strings.Contains(line, "kms:Decrypt") {
			verdicts = append(verdicts, strings.Fields(line)[0])
		}
	}
	return verdicts
}

func TestCheckPassesTheKeyOnlyIfARecordWasDecrypted(t *testing.T) {
	encrypt := func(w *world) { require.NoError(w.T, w.Kinesis.Encrypt(rig.Stream, keyARN)) }
	recordIn := func(shardNumber, emptyReplies int) func(*world) {
		return func(w *world) {
			encrypt(w)
			w.put(shardNumber, "secret")
			require.NoError(w.T, w.Kinesis.SetEmptyReplies(rig.Stream, shard(shardNumber), emptyReplies))
		}
	}
	plainRecord := func(w *world) {
		w.put(1, "plain")
		encrypt(w)
		w.put(1, "secret")
	}
	for name, test := range map[string]struct {
		arrange             func(*world)
		ifAllowed, ifDenied string
	}{
		"a record at once":             {recordIn(1, 0), "ok", "FAIL"},
		"a record after empty replies": {recordIn(1, 3), "ok", "FAIL"},
		"a record in another shard":    {recordIn(0, 3), "ok", "FAIL"},
		"a record out of reach":        {recordIn(1, 250), "unproven", "unproven"},
		"no record":                    {encrypt, "unproven", "unproven"},
		"a record from before the key": {plainRecord, "unproven", "unproven"},
	} {
		for _, args := range [][]string{{"check"}, {"check", "--fan-out", "reader"}} {
			t.Run(fmt.Sprint(name, args), func(t *testing.T) {
				inWorld(t, 2, func(t *testing.T, w *world) {
					test.arrange(w)
					assert.Equal(t, []string{test.ifAllowed}, keyVerdicts(w.ok(args...)))
					require.NoError(t, w.Kinesis.DenyKey(rig.Stream))
					res := w.run(args...)
					assert.Equal(t, []string{test.ifDenied}, keyVerdicts(res.stdout))
					assert.Equal(t, test.ifDenied == "FAIL", res.code == exitFailure)
				})
			})
		}
	}
}

func TestCheckWarnsAFanOutClientThatMayNotPoll(t *testing.T) {
	inWorld(t, 1, func(t *testing.T, w *world) {
		require.NoError(t, w.Kinesis.Encrypt(rig.Stream, keyARN))
		w.put(0, "secret")
		w.Break(denial, rig.Calling("GetRecords"))
		output := w.ok("check", "--fan-out", "reader")
		assert.Regexp(t, `(?m)^warn .*grant the IAM permission kinesis:GetRecords`, output)
		assert.Equal(t, []string{"unproven"}, keyVerdicts(output))
	})
}

func TestEveryRolesPolicyHasTheKeyThatWasGiven(t *testing.T) {
	for role := range roles {
		flags := []string{"--for", role, "--kms-key", keyARN}
		if role == "import" {
			flags = append(flags, "--from", "kcl", "--old-app", "old")
		}
		decrypt := statement{
			Sid: "DecryptRecords", Effect: "Allow", Action: []string{"kms:Decrypt"}, Resource: []string{keyARN},
		}
		assert.Contains(t, printPolicy(t, flags...).Statement, decrypt, role)
	}
}
