package codec_test

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"log"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/lamina/lamina/codec"
)

func ExampleFor() {
	type Price struct {
		Cents    int64
		Currency string
	}
	type Product struct {
		Price   Price
		Updated time.Time
		Token   string `msgpack:"-"`
	}
	plan, err := codec.For[Product](codec.Msgpack{})
	if err != nil {
		log.Fatal(err)
	}
	updated := time.Date(2025, 1, 1, 0, 30, 0, 0, time.FixedZone("CET", 3600))
	data, err := plan.Append(nil, Product{Price{1295, "EUR"}, updated, "secret"})
	if err != nil {
		log.Fatal(err)
	}
	product, err := plan.Decode(data)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%v %v %q\n", product.Price, product.Updated, product.Token)
	fmt.Println(strings.Join(plan.Fields(), "\n"))
	// Output:
	// {1295 EUR} 2025-01-01 00:30:00 +0100 CET ""
	// . struct of 2
	// Price struct of 2
	// Price.Cents int64
	// Price.Currency string
	// Updated time
}

func ExampleMsgpack() {
	type User struct {
		Name         string
		PasswordHash string `json:"-"`
	}
	_, err := codec.For[User](nil)
	fmt.Println(err)

	plan, err := codec.For[User](codec.Msgpack{JSONIgnored: codec.Omit})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(plan.Fields()[1:])
	// Output:
	// codec: msgpack cannot store codec_test.User: field PasswordHash is tagged `json:"-"`, so it may be a secret; add `msgpack:"-"` to leave it out or `msgpack:"PasswordHash"` to store it, or set codec.Msgpack.JSONIgnored
	// [Name string]
}

type Money struct{ cents int64 }

func (m Money) MarshalText() ([]byte, error) { return strconv.AppendInt(nil, m.cents, 10), nil }

func (m *Money) UnmarshalText(text []byte) (err error) {
	m.cents, err = strconv.ParseInt(string(text), 10, 64)
	return err
}

func (Money) CacheShape() string { return "cents in decimal" }

func ExampleShaper() {
	plan, err := codec.For[struct{ Total Money }](nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(plan.Fields()[1])
	// Output: Total MarshalText "cents in decimal"
}

type gobCodec struct{}

func (gobCodec) Name() string { return "gob" }

func (gobCodec) Marshal(v any) ([]byte, error) {
	var buf bytes.Buffer
	err := gob.NewEncoder(&buf).Encode(v)
	return buf.Bytes(), err
}

func (gobCodec) Unmarshal(data []byte, v any) error {
	return gob.NewDecoder(bytes.NewReader(data)).Decode(v)
}

func ExampleCodec() {
	plan, err := codec.For[[]string](gobCodec{})
	if err != nil {
		log.Fatal(err)
	}
	data, err := plan.Append(nil, []string{"a", "b"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(plan.Decode(data))
	// Output: [a b] <nil>
}

type (
	Payment interface{ Fee() int }
	Card    struct{ Last4 string }
	Invoice struct{ Days int }
)

func (Card) Fee() int    { return 30 }
func (Invoice) Fee() int { return 0 }

func ExampleTypes() {
	payments := codec.Msgpack{Types: &codec.Types{"card": Card{}, "invoice": Invoice{}}}
	plan, err := codec.For[[]Payment](payments)
	if err != nil {
		log.Fatal(err)
	}
	data, err := plan.Append(nil, []Payment{Card{"4242"}, &Invoice{30}})
	if err != nil {
		log.Fatal(err)
	}
	decoded, err := plan.Decode(data)
	fmt.Printf("%T %T %v\n", decoded[0], decoded[1], err)
	// Output: codec_test.Card *codec_test.Invoice <nil>
}

type (
	Order struct {
		Number int
		Lines  []Line
	}
	Line struct {
		SKU   string
		Order *Order
	}
)

func ExamplePaths() {
	order := &Order{Number: 7}
	order.Lines = []Line{{"kettle", order}}

	orders := codec.Msgpack{LeaveOut: &codec.Paths{"Lines[].Order"}}
	plan, err := codec.For[*Order](orders)
	if err != nil {
		log.Fatal(err)
	}
	data, err := plan.Append(nil, order)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(plan.Decode(data))
	// Output: &{7 [{kettle <nil>}]} <nil>
}

// An Event has an interface, whose types this program registers with package gob.
type Event struct{ Payment Payment }

type eventCodec struct{ gobCodec }

func (eventCodec) Keeps(t reflect.Type) bool { return t == reflect.TypeFor[Event]() }

func ExampleKeeper() {
	gob.Register(Card{})
	plan, err := codec.For[[]Event](eventCodec{})
	if err != nil {
		log.Fatal(err)
	}
	data, err := plan.Append(nil, []Event{{Card{"4242"}}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(plan.Decode(data))
	// Output: [{{4242}}] <nil>
}
