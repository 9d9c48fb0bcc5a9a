package handle_test

import "testing"

// Neither change touches a table's definition, or a view's query.
func TestColumnsOfViewsAndCompositeTypesAreFollowed(t *testing.T) {
	in := newSite(t, "pgx",
		`CREATE VIEW people AS SELECT name, upper(name) AS loud FROM users WHERE id = 1`,
		`CREATE TYPE address AS (street text)`,
		`CREATE TABLE homes AS SELECT ROW('High')::address AS address`).start()

	name := in.query(`SELECT name FROM people`)
	name.wantStored("Ada")
	in.change(`ALTER VIEW people RENAME name TO quiet; ALTER VIEW people RENAME loud TO name`)
	name.wantStored("ADA")

	home := in.query(`SELECT to_json(address)::text FROM homes`)
	home.wantStored(`{"street":"High"}`)
	in.change(`ALTER TYPE address ADD ATTRIBUTE city text`)
	home.wantStored(`{"street":"High","city":null}`)
}
