//go:build unix && !race

package drills

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease"
	"github.com/kinlease/kinlease/internal/fake/kinesis"
)

func TestVersion(t *testing.T) {
	assert.Equal(t, "kinlease version (devel)\n", newDrill(t).expect(0, "kinlease --version"))
}

func TestTags(t *testing.T) {
	d := newDrill(t)
	d.expect(0, "kinlease create-tables --app $APP --tag team=payments; kinlease create-tables --app $APP --tag 'cost centre=7'")
	assert.Equal(t, map[string]string{"team": "payments", "cost centre": "7"}, d.DB.Tags("billing-leases"))
	assert.Contains(t, d.expect(0, "kinlease create-tables --app $APP --tag team=payments --print terraform"), `"team" = "payments"`)
}

func TestTailOfACompressedRecord(t *testing.T) {
	d := newDrill(t)
	var packed bytes.Buffer
	gz := gzip.NewWriter(&packed)
	_, err := gz.Write([]byte("logged"))
	require.NoError(t, errors.Join(err, gz.Close()))
	first := d.put("a1", packed.String())[0]
	assert.Regexp(t, `^\S+ \S+ key logged\n$`, d.expect(0, "kinlease tail --stream $STREAM --shard ' 0' --from 'After: "+first+"' -n 1 --decompress"))
}

func TestImportAfterAStartThatCameTooEarly(t *testing.T) {
	d := newDrill(t)
	sequences := d.put("a1", "a2")
	for _, call := range [][2]string{
		{"CreateTable", kinsumerTable("old_clients", "ID")},
		{"CreateTable", kinsumerTable("old_checkpoints", "Shard")},
		{"PutItem", fmt.Sprintf(`{"TableName":"old_checkpoints","Item":{"Shard":{"S":%q},"SequenceNumber":{"S":%q}}}`, kinesis.ShardID(0), sequences[0])},
	} {
		require.Equal(t, 200, d.DB.Handle(call[0], []byte(call[1]), false).Status)
	}
	d.SetClockOffset(time.Minute)
	require.Empty(t, d.consume(kinlease.WithStartPosition(kinlease.AtTime(d.Now().Add(-30*time.Second)))))

	const command = "kinlease import --app $APP --stream $STREAM --from kinsumer --old-app old --start earliest --yes"
	assert.Contains(t, d.expect(1, command), "ahead: gap")
	d.expect(0, command+" --overwrite")
	assert.Equal(t, "a2", d.consume())
}

func kinsumerTable(name, key string) string {
	return fmt.Sprintf(`{"TableName":%q,"BillingMode":"PAY_PER_REQUEST","KeySchema":[{"AttributeName":%[2]q,"KeyType":"HASH"}],`+
		`"AttributeDefinitions":[{"AttributeName":%[2]q,"AttributeType":"S"}]}`, name, key)
}
