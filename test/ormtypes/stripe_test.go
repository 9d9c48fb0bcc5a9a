package ormtypes_test

import (
	"github.com/stripe/stripe-go/v72"
	"github.com/stripe/stripe-go/v72/client"

	"github.com/lamina/lamina/codec"
)

// stripeTypes uses an older major version, which has the same sorts of field and compiles in a third of the time.
func stripeTypes(t trial) {
	api := func(body string) *client.API {
		return client.New("key", &stripe.Backends{API: stripe.GetBackendWithConfig(stripe.APIBackend, &stripe.BackendConfig{
			URL: new(answering(t, "application/json", body)), LeveledLogger: &stripe.LeveledLogger{},
		})})
	}
	// Stripe tags the members of its unions `json:"-"`, so Omit would drop the card.
	c := codec.Msgpack{JSONIgnored: codec.Keep, LeaveOut: &codec.Paths{"*.LastResponse", "*.Err"}}
	customer := oneLine(t, c, must(api(`{"id": "cus_1", "metadata": {"plan": "pro"},
		"default_source": {"object": "card", "id": "card_1", "last4": "4242"}}`).Customers.Get("cus_1", nil)), without("LastResponse"))
	if customer == nil || customer.DefaultSource.Card.Last4 != "4242" || customer.LastResponse != nil {
		t.Errorf("the customer came back as %+v", customer)
	}
	oneLine(t, codec.Msgpack{JSONIgnored: codec.Keep, LeaveOut: &codec.Paths{"LastResponse"}}, must(api(`{"id": "evt_1", "data": {"object": {"id": "in_1", "lines": [{"amount": 5}]}}}`).Events.Get("evt_1", nil)),
		without("LastResponse"))
}
