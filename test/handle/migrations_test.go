package handle_test

import "testing"

// Each of these statements changes the set of tables, and the watcher must notice all of them.
func TestATableThatIsMadeAgainAfterOtherMigrationsIsNotWatched(t *testing.T) {
	in := newSite(t, "pgx").start()
	count := in.query(`SELECT count(*) FROM notes`)
	count.wantStored("2")
	must(in.db.Exec(`CREATE TABLE first (id int)`))
	must(in.db.Exec(`CREATE TABLE second (id int)`))
	must(in.db.Exec(`DROP TABLE notes`))
	must(in.db.Exec(`CREATE TABLE notes (id int)`))
	count.wantNotStored("0", "not watched")
}

// The plan of a query does not show a table that has no partition.
func TestATablesFirstPartitionIsNoticed(t *testing.T) {
	in := newSite(t, "pgx", `CREATE TABLE events (day int) PARTITION BY RANGE (day)`).start()
	count := in.query(`SELECT count(*) FROM events`)
	count.wantStored("0")
	must(in.db.Exec(`CREATE TABLE all_events PARTITION OF events DEFAULT`))
	check(in.watcher.Install(t.Context()))
	must(in.db.Exec(`INSERT INTO events VALUES (1)`))
	count.want("1")
}

func TestATableFromSelectIntoTempIsItsConnectionsAlone(t *testing.T) {
	in := newSite(t, "pgx").start()
	in.db.SetMaxOpenConns(1)
	in.query(nameOf, 2).wantStored("Bo")
	must(in.db.Exec(`SELECT id, text 'private' AS name INTO TEMP users FROM users`))
	in.query(nameOf, 1).wantNotStored("private", "temporary")
}
