package store

import (
	"bytes"
	"context"
	"net/http"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/go-faster/jx"

	"github.com/kinlease/kinlease/internal/awscall"
)

// update returns the row as the write left it, if the expression asks for that.
// Checkpoints and heartbeats do not, and so can take the shortcut.
func (t table) update(ctx context.Context, id string, e *expression) (item, error) {
	in := &dynamodb.UpdateItemInput{
		TableName: &t.name, Key: t.key(id), UpdateExpression: e.updateText(), ConditionExpression: e.conditionText(),
		ExpressionAttributeNames: e.names, ExpressionAttributeValues: e.values, ReturnValues: e.returns,
	}
	body := encodeUpdate(in)
	return awscall.Do(ctx, t.target("UpdateItem"), t.effort, func(ctx context.Context) (row item, err error) {
		err = t.updates.Do(ctx, awscall.Call{
			Client: t.http, Body: body, Accept: isEmptyObject,
			SDK: func(via aws.HTTPClient) error {
				out, err := t.db.UpdateItem(ctx, in, awscall.DynamoDB(via))
				if err == nil {
					row = out.Attributes
				}
				return err
			},
		})
		return row, err
	})
}

// encodeUpdate returns nil for an update that returns a row, or has a value that encodeValue does not know.
func encodeUpdate(in *dynamodb.UpdateItemInput) []byte {
	if in.ReturnValues != "" {
		return nil
	}
	var e jx.Encoder
	e.Grow(1 << 10)
	known := true
	values := func(field string, values item) {
		e.FieldStart(field)
		e.ObjStart()
		for name, value := range values {
			e.FieldStart(name)
			known = encodeValue(&e, value) && known
		}
		e.ObjEnd()
	}
	e.ObjStart()
	e.FieldStart("TableName")
	e.Str(*in.TableName)
	values("Key", in.Key)
	e.FieldStart("UpdateExpression")
	e.Str(*in.UpdateExpression)
	if in.ConditionExpression != nil {
		e.FieldStart("ConditionExpression")
		e.Str(*in.ConditionExpression)
	}
	e.FieldStart("ExpressionAttributeNames")
	e.ObjStart()
	for placeholder, name := range in.ExpressionAttributeNames {
		e.FieldStart(placeholder)
		e.Str(name)
	}
	e.ObjEnd()
	if in.ExpressionAttributeValues != nil {
		values("ExpressionAttributeValues", in.ExpressionAttributeValues)
	}
	if e.ObjEnd(); !known {
		return nil
	}
	return e.Bytes()
}

func encodeValue(e *jx.Encoder, value types.AttributeValue) bool {
	e.ObjStart()
	defer e.ObjEnd()
	switch value := value.(type) {
	case *types.AttributeValueMemberS:
		e.FieldStart("S")
		e.Str(value.Value)
	case *types.AttributeValueMemberN:
		e.FieldStart("N")
		e.Str(value.Value)
	case *types.AttributeValueMemberBOOL:
		e.FieldStart("BOOL")
		e.Bool(value.Value)
	case *types.AttributeValueMemberL:
		e.FieldStart("L")
		e.ArrStart()
		defer e.ArrEnd()
		return !slices.ContainsFunc(value.Value, func(element types.AttributeValue) bool { return !encodeValue(e, element) })
	default:
		return false
	}
	return true
}

func isEmptyObject(response *http.Response) bool {
	body, err := awscall.PeekBody(response)
	return err == nil && string(bytes.TrimSpace(body)) == "{}"
}
