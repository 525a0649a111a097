package lambda

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/aws/aws-lambda-go/events"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kinlease/kinlease/internal/suites/rig"
)

// read returns so many changes of the Rig's table, decoded.
func read(r *rig.Rig, changes int) (decoded []events.DynamoDBEventRecord) {
	r.NewOf(rig.App, rig.TableStream, "a").Go(nil)
	r.AwaitDeliveries(changes, time.Minute)
	for _, d := range r.Deliveries() {
		var event events.DynamoDBEventRecord
		require.NoError(r.T, json.Unmarshal(d.Data, &event))
		assert.Equal(r.T, d.SequenceNumber, event.Change.SequenceNumber)
		assert.True(r.T, d.ArrivalTime.Equal(event.Change.ApproximateCreationDateTime.Time))
		decoded = append(decoded, event)
	}
	return decoded
}

func TestEveryAttributeTypeIsDecoded(t *testing.T) {
	const text, number = "quote \" slash \\ line \n é 🙂 <&>", "-12345678901234567890123456789012345.678"
	binary := []byte{0, 0xff, 0xfe, '/'}
	rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
		table := rig.CreateTable(t, r.Config(""), rig.Table, types.StreamViewTypeNewImage)
		table.Write("a", rig.Attributes{
			"S": &types.AttributeValueMemberS{Value: text}, "empty S": &types.AttributeValueMemberS{},
			"N": &types.AttributeValueMemberN{Value: number}, "B": &types.AttributeValueMemberB{Value: binary},
			"BOOL": &types.AttributeValueMemberBOOL{}, "NULL": &types.AttributeValueMemberNULL{Value: true},
			"SS": &types.AttributeValueMemberSS{Value: []string{"a", text}},
			"NS": &types.AttributeValueMemberNS{Value: []string{number, "1"}},
			"BS": &types.AttributeValueMemberBS{Value: [][]byte{binary}},
			"L": &types.AttributeValueMemberL{Value: []types.AttributeValue{
				&types.AttributeValueMemberM{
					Value: rig.Attributes{"Type": &types.AttributeValueMemberB{Value: binary}},
				},
			}},
			"empty L": &types.AttributeValueMemberL{Value: []types.AttributeValue{}},
			"empty M": &types.AttributeValueMemberM{Value: rig.Attributes{}},
		})
		event := read(r, 1)[0]

		type attributes = map[string]events.DynamoDBAttributeValue
		assert.Equal(t, attributes{
			"id": events.NewStringAttribute("a"),
			"S":  events.NewStringAttribute(text), "empty S": events.NewStringAttribute(""),
			"N": events.NewNumberAttribute(number), "B": events.NewBinaryAttribute(binary),
			"BOOL": events.NewBooleanAttribute(false), "NULL": events.NewNullAttribute(),
			"SS": events.NewStringSetAttribute([]string{"a", text}),
			"NS": events.NewNumberSetAttribute([]string{number, "1"}),
			"BS": events.NewBinarySetAttribute([][]byte{binary}),
			"L": events.NewListAttribute([]events.DynamoDBAttributeValue{
				events.NewMapAttribute(attributes{"Type": events.NewBinaryAttribute(binary)}),
			}),
			"empty L": events.NewListAttribute([]events.DynamoDBAttributeValue{}),
			"empty M": events.NewMapAttribute(attributes{}),
		}, event.Change.NewImage)
		arn, _ := r.Streams.Latest(rig.Table)
		assert.Equal(t, []string{arn, "aws:dynamodb", "us-east-1", "1.1"},
			[]string{event.EventSourceArn, event.EventSource, event.AWSRegion, event.EventVersion})
		assert.NotEmpty(t, event.EventID)
		assert.Positive(t, event.Change.SizeBytes)
	})
}

func TestEachViewTypeHasItsImages(t *testing.T) {
	type images struct{ old, new bool }
	views := map[types.StreamViewType]images{
		"KEYS_ONLY": {}, "NEW_IMAGE": {new: true}, "OLD_IMAGE": {old: true},
		"NEW_AND_OLD_IMAGES": {old: true, new: true},
	}
	for view, has := range views {
		t.Run(string(view), func(t *testing.T) {
			rig.Scenario(t, 1, func(t *testing.T, r *rig.Rig) {
				table := rig.CreateTable(t, r.Config(""), rig.Table, view)
				table.WriteNumber("a", "1")
				table.WriteNumber("a", "1") // changes nothing
				table.WriteNumber("a", "2")
				table.Remove("a")

				var names []string
				var got []images
				for _, event := range read(r, 3) {
					assert.Equal(t, "a", event.Change.Keys["id"].String())
					assert.EqualValues(t, view, event.Change.StreamViewType)
					names = append(names, event.EventName)
					got = append(got, images{event.Change.OldImage != nil, event.Change.NewImage != nil})
				}
				assert.Equal(t, []string{"INSERT", "MODIFY", "REMOVE"}, names)
				assert.Equal(t, []images{{new: has.new}, has, {old: has.old}}, got)
			})
		})
	}
}

func TestARemovalByTimeToLiveNamesTheService(t *testing.T) {
	rig.TableScenario(t, 1, func(t *testing.T, r *rig.Rig) {
		change := rig.Change("a", 0, 0)
		change.Old, change.New, change.Expired = change.New, nil, true
		_, _, err := r.Streams.Append(rig.Table, change)
		require.NoError(t, err)

		want := &events.DynamoDBUserIdentity{Type: "Service", PrincipalID: "dynamodb.amazonaws.com"}
		assert.Equal(t, want, read(r, 1)[0].UserIdentity)
		assert.Contains(t, string(r.Deliveries()[0].Data), `"principalId":`, "other languages mind the case")
	})
}
