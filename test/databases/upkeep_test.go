package databases

import (
	"os/exec"
	"testing"
)

func TestABackupRoleCanStillDump(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, sharedPostgres(t))
	backup := d.newRole("backup", "LOGIN")
	partial := d.newRole("partial", "LOGIN")
	d.exec("ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO " + backup + ", " + partial)
	d.createItems()
	d.exec("REVOKE ALL ON items FROM " + partial)
	d.plainInstance().items()

	dump := exec.Command(d.server.Program("pg_dump"), "--dbname", d.server.URLFor(backup, d.name))
	if out, err := dump.CombinedOutput(); err != nil {
		t.Errorf("pg_dump: %v\n%s", err, out)
	}
	for role, rights := range map[string]string{backup: "INSERT, UPDATE, DELETE, TRUNCATE", partial: "SELECT"} {
		if d.text("SELECT has_table_privilege($1, $2, $3)::text", role, outbox, rights) != "false" {
			t.Errorf("%s has one of the rights %s to the outbox", role, rights)
		}
	}
}

func TestATableBecomesAPartitionOfItsSuccessor(t *testing.T) {
	t.Parallel()
	const attach = "ALTER TABLE items ATTACH PARTITION old_items DEFAULT"
	for _, attachFirst := range []bool{false, true} {
		d := newPostgres(t, sharedPostgres(t))
		d.createItems()
		in := d.plainInstance()
		items := in.items()
		d.exec("ALTER TABLE items RENAME TO old_items",
			"CREATE TABLE items (id integer PRIMARY KEY, name text) PARTITION BY RANGE (id)")
		if attachFirst {
			d.exec(attach)
		}
		must(t, in.Install(t.Context()))
		if !attachFirst {
			d.exec(attach)
		}
		in.sync()
		items.follows(in, d)
	}
}
