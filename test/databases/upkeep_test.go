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

func TestABackupRoleMayReadThroughAGroup(t *testing.T) {
	t.Parallel()
	for _, rowSecurity := range []bool{false, true} {
		d := newPostgres(t, sharedPostgres(t))
		readers, anon := d.newRole("readers", ""), d.newRole("anon", "")
		backups := []string{d.newRole("backup", "LOGIN BYPASSRLS IN ROLE "+readers)}
		analyst := d.newRole("analyst", "LOGIN IN ROLE "+readers)
		d.newRole("gateway", "LOGIN NOINHERIT IN ROLE "+anon)
		d.exec("ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO " + readers + ", " + anon)
		d.createItems()
		barred := []string{anon}
		if rowSecurity {
			d.exec("ALTER TABLE items ENABLE ROW LEVEL SECURITY")
			barred = append(barred, readers, analyst)
		}
		d.plainInstance().items()
		if !rowSecurity {
			backups = append(backups, d.newRole("later", "LOGIN IN ROLE "+readers))
		}

		for _, role := range backups {
			d.as(role).run("pg_dump", "")
		}
		for _, role := range barred {
			if d.text("SELECT has_table_privilege($1, $2, 'SELECT')::text", role, outbox) != "false" {
				t.Errorf("%s can read the outbox; row security: %t", role, rowSecurity)
			}
		}
	}
}

func (d *database) createPartitionedItems() {
	d.exec("CREATE TABLE items (id integer PRIMARY KEY, name text) PARTITION BY LIST (id)",
		"CREATE TABLE second PARTITION OF items FOR VALUES IN (2)")
}

func TestANewOwnerCanAddAPartition(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, sharedPostgres(t))
	d.createPartitionedItems()
	in := d.plainInstance()
	items := in.items()
	owner := d.newRole("owner", "LOGIN")
	d.asSuperuser().exec("GRANT CREATE ON SCHEMA public TO "+owner, "ALTER TABLE items OWNER TO "+owner)
	d.as(owner).exec("GRANT ALL ON items TO "+d.name,
		"CREATE TABLE first PARTITION OF items FOR VALUES IN (1)", "INSERT INTO items VALUES (1, 'one'), (2, 'two')")
	in.sync()
	items.keep("2", "two")
	items.follows(in, d)
	if !items.hit("2") {
		t.Error("another row was dropped")
	}
}

func TestAPartitionedTablesFunctionServesNoOtherTable(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, sharedPostgres(t))
	d.createPartitionedItems()
	in := d.plainInstance()
	in.Rows("items", "id")
	must(t, in.Install(t.Context()))
	function := d.text("SELECT DISTINCT tgfoid::regprocedure::text FROM pg_trigger WHERE tgrelid = 'items'::regclass")
	d.as(d.newRole("other", "LOGIN")).exec("CREATE TEMPORARY TABLE items (id integer);" +
		"CREATE TRIGGER t AFTER INSERT ON items FOR EACH ROW EXECUTE FUNCTION " + function + ";" +
		"INSERT INTO items VALUES (1)")
	if rows := d.text("SELECT count(*) FROM " + outbox); rows != "0" {
		t.Errorf("another role's table added %s rows to the outbox", rows)
	}
}

// Its function knows a partitioned table by name, so another table must not take that name unnoticed.
func TestAPartitionedTableChangesItsName(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, sharedPostgres(t))
	d.createPartitionedItems()
	d.exec("INSERT INTO items VALUES (2, 'two')")
	in := d.plainInstance()
	items := in.items()
	const impostor = "CREATE TABLE public.items (id integer)"
	items.keep("2", "two")
	must(t, d.begin("ALTER TABLE items RENAME TO away", impostor, "UPDATE away SET name = 'renamed'",
		"DROP TABLE items", "ALTER TABLE away RENAME TO items").Commit())
	in.sync()
	items.keep("2", "renamed")

	d.exec("CREATE SCHEMA "+d.name, "ALTER TABLE items SET SCHEMA "+d.name, impostor)
	in.sync()
	items.get("2")
	d.exec("UPDATE items SET name = 'moved'")
	in.sync()
	items.want("2", "moved")
	must(t, in.Install(t.Context()))
	in.sync()
	items.keep("2", "moved")
}
