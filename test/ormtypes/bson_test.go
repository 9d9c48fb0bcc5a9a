package ormtypes_test

import (
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/lamina/lamina/codec"
)

const order = `{
	"_id": {"$oid": "65f1c0ffee0123456789abcd"}, "placed": {"$date": "2026-01-02T03:04:05Z"}, "total": {"$numberDecimal": "12.50"},
	"receipt": {"$binary": {"base64": "AQI=", "subType": "00"}}, "lines": [{"sku": "a", "count": {"$numberLong": "2"}}],
	"labels": {"gift": true, "priority": 3}
}`

// found decodes the order as the driver decodes what a server sends.
func found[V any]() (v V) {
	var raw bson.Raw
	err := bson.UnmarshalExtJSON([]byte(order), false, &raw)
	err = bson.Unmarshal(must(raw, err), &v)
	return must(v, err)
}

func bsonTypes(t trial) {
	noOption(t, found[struct {
		ID      bson.ObjectID `bson:"_id"`
		Placed  bson.DateTime
		Total   bson.Decimal128
		Receipt bson.Binary
	}]())
	noOption(t, found[struct{ Labels bson.M }]())
	noOption(t, found[bson.Raw]())

	types := codec.Msgpack{Types: &codec.Types{
		"D": bson.D{}, "A": bson.A{}, "id": bson.ObjectID{}, "date": bson.DateTime(0), "decimal": bson.Decimal128{}, "binary": bson.Binary{},
	}}
	oneLine(t, types, found[bson.M]())
	oneLine(t, types, found[bson.D]())
}
