package track

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lamina/lamina/internal/instance"
)

// settings say how a connection differs from when it was opened.
//
// A load's plain SET or set_config is read from its text, and costs nothing. After anything else that may
// change a setting, the connection is unsettled, and the database is asked before the next result is stored.
type settings struct {
	baseline map[string]string // when it was opened
	digest   string            // of baseline and the database
	database string            // as in the catalog
	standby  string            // as in the catalog; "" on a primary
	unknown  error             // why there is no baseline

	unsettled bool
	changed   []string // the names that differed from baseline when the database was last asked

	setter *instance.Run
	own    map[string]string // what setter has set outside a transaction
}

// A setting is what one statement sets.
type setting struct {
	name, value string
	local       bool // until the end of the transaction
}

// ask returns the names and values that one of the dialect's statements gives.
func (s *Session) ask(ctx context.Context, statement string) (map[string]string, error) {
	rows, err := s.conn.Query(ctx, sqlNamed(s.t.cfg.Dialect.name+" "+statement))
	values := make(map[string]string, len(rows))
	for _, row := range rows {
		values[row[0]] = row[1]
	}
	return values, err
}

func (s *Session) readBaseline(ctx context.Context) {
	s.baseline, s.unknown = s.ask(ctx, "baseline")
	s.database = s.baseline[databaseRow]
	s.standby = s.baseline[standbyRow]
	delete(s.baseline, standbyRow)
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", s.baseline)) // a map is printed in the order of its keys
	s.digest = hex.EncodeToString(sum[:12])
	delete(s.baseline, databaseRow)
}

// settle brings s.changed up to date, for a statement of that load.
func (s *Session) settle(ctx context.Context, load *instance.Run) error {
	s.handOver(load)
	if !s.unsettled || s.unknown != nil {
		return nil
	}
	now, err := s.ask(ctx, "settings")
	if err != nil {
		return err
	}
	s.unsettled = false
	s.changed = nil
	for _, names := range []map[string]string{s.baseline, now} {
		for name := range names {
			if now[name] != s.baseline[name] && !slices.Contains(s.changed, name) {
				s.changed = append(s.changed, name)
			}
		}
	}
	slices.Sort(s.changed)
	if s.tx != nil {
		s.tx.unsettles = true
	}
	return nil
}

// handOver makes what another load has set count as nobody's.
func (s *Session) handOver(load *instance.Run) {
	if s.setter != load && s.own != nil {
		s.unsettled = true
		s.own = nil
	}
	s.setter = load
}

// Unsettle notes that the settings may have changed in any way.
func (s *Session) Unsettle() {
	s.unsettled = true
	s.own = nil
	if s.tx != nil {
		s.tx.set = nil
		s.tx.unsettles = true
	}
}

// set notes the settings that a statement of that load, or of none, has made.
func (s *Session) set(load *instance.Run, sets []setting) {
	var none *instance.Run
	for _, set := range sets {
		tx := s.tx
		switch {
		case tx == nil && set.local: // it has no effect
		case tx != nil && tx.load != load:
			tx.load = none
			s.Unsettle()
		case tx != nil:
			tx.set = with(tx.set, set)
			tx.unsettles = tx.unsettles || !set.local
		case load == none:
			s.Unsettle()
		default:
			s.handOver(load)
			s.own = with(s.own, set)
		}
	}
}

func with(values map[string]string, set setting) map[string]string {
	if values == nil {
		values = make(map[string]string)
	}
	values[set.name] = set.value
	return values
}

// owned returns what the load that last settled the connection has set.
func (s *Session) owned() map[string]string {
	if s.tx == nil || s.tx.set == nil {
		return s.own
	}
	all := make(map[string]string)
	maps.Copy(all, s.own)
	maps.Copy(all, s.tx.set)
	return all
}

// notOwned returns the first of the settings that the load has not set itself, or "".
func (s *Session) notOwned(names []string) string {
	for _, name := range names {
		if _, ok := s.owned()[strings.ToLower(name)]; !ok {
			return name
		}
	}
	return ""
}

// key tells apart the connections on which a statement may have different plans.
func (s *Session) key() string {
	key := s.digest
	owned := s.owned()
	if owned == nil {
		return key
	}
	for _, name := range resultSettings {
		if value, ok := owned[name]; ok {
			key += fmt.Sprintf(" %s=%q", name, value)
		}
	}
	return key
}

// asOpened reports whether the connection is known to have the settings that it was opened with.
func (s *Session) asOpened() bool {
	return s.unknown == nil && !s.unsettled && s.changed == nil && s.key() == s.digest
}

// readsCommitted reports whether a transaction that names no isolation is known to have no snapshot.
func (s *Session) readsCommitted() bool {
	return s.asOpened() && s.baseline["default_transaction_isolation"] == "read committed"
}

// Baseline returns a digest of the connection's database, role and settings. ok is false unless those are as when
// it was opened, and no transaction is open. It may ask the database, for a few seconds at most.
func (s *Session) Baseline(ctx context.Context) (digest string, ok bool) {
	if s.tx != nil || s.maybeTx || s.running > 0 {
		return "", false
	}
	if s.asOpened() {
		return s.digest, s.own == nil
	}
	ctx, cancel := context.WithTimeout(ctx, askPatience)
	defer cancel()
	err := s.settle(ctx, instance.RunningLoad(ctx))
	return s.digest, err == nil && s.asOpened() && s.own == nil
}
