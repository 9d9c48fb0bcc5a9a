package codec_test

import (
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/lamina/lamina/codec"
)

type textTime struct{ t time.Time }

func (x textTime) MarshalText() ([]byte, error)     { return x.t.MarshalText() }
func (x *textTime) UnmarshalText(text []byte) error { return x.t.UnmarshalText(text) }

func TestMarshalerThatLosesAZonesRulesIsCaught(t *testing.T) {
	plan, err := codec.For[textTime](nil)
	if err != nil {
		t.Fatal(err)
	}
	berlin, err := time.LoadLocation("Europe/Berlin")
	if err != nil {
		t.Fatal(err)
	}
	for zone, want := range map[*time.Location]bool{berlin: true, time.UTC: false, time.FixedZone("", 3600): false} {
		original := textTime{time.Date(2030, 1, 1, 9, 0, 0, 0, zone)}
		data, err := plan.Append(nil, original)
		if err != nil {
			t.Fatal(err)
		}
		decoded, err := plan.Decode(data)
		if err != nil {
			t.Fatal(err)
		}
		if decoded.t.Location() == time.Local && want {
			continue // the host's zone has this offset, and may be that very zone
		}
		if _, changed := plan.Changed(original, decoded); changed != want {
			t.Errorf("in %v, changed is %v", zone, changed)
		}
	}
}
