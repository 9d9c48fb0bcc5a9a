package testserver

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// A PostgresServer is one PostgreSQL server, which trusts every login. Its superuser is "postgres".
// LAMINA_TEST_POSTGRES_BIN names the directory of its programs.
type PostgresServer struct {
	*Server
	bin string
	as  []string // a command that runs another as the server's user
}

// Postgres starts a server. Each setting is like "fsync=on", and overrides the defaults, which are made for speed.
func Postgres(t TB, settings ...string) *PostgresServer {
	t.Helper()
	p := newPostgres(t, settings)
	p.run("initdb", "--pgdata", p.file("data"), "--username", "postgres",
		"--auth", "trust", "--encoding", "UTF8", "--no-locale", "--no-sync")
	p.Start()
	return p
}

// Replica starts a streaming replica of p.
func (p *PostgresServer) Replica(t TB, settings ...string) *PostgresServer {
	t.Helper()
	r := newPostgres(t, append([]string{"wal_retrieve_retry_interval=100ms"}, settings...))
	r.run("pg_basebackup", "--dbname", p.url, "--pgdata", r.file("data"),
		"--write-recovery-conf", "--checkpoint", "fast", "--no-sync")
	r.Start()
	return r
}

func newPostgres(t TB, settings []string) *PostgresServer {
	t.Helper()
	s := newServer(t, filepath.Join(postgresBin(), "postgres"))
	p := &PostgresServer{Server: s, bin: filepath.Dir(s.argv[0]), as: unprivileged(s)}
	s.url = p.URLFor("postgres", "postgres")
	s.argv = slices.Concat(p.as, s.argv, []string{"-D", s.file("data"), "-h", "127.0.0.1", "-p", portOf(s.addr), "-k", ""})
	defaults := []string{"fsync=off", "shared_buffers=32MB", "max_connections=200", "wal_keep_size=256MB"}
	for _, setting := range append(defaults, settings...) {
		s.argv = append(s.argv, "-c", setting)
	}
	s.ready = func() error { return exec.Command(p.Program("pg_isready"), "--dbname", s.url).Run() }
	t.Cleanup(p.Crash)
	return p
}

// postgresBin returns the directory of the newest PostgreSQL, which Debian keeps off the PATH. "" stands for the PATH.
func postgresBin() string {
	found, _ := filepath.Glob("/usr/lib/postgresql/[1-9][0-9]/bin/postgres") // the pattern is sound
	if len(found) == 0 {
		return os.Getenv("LAMINA_TEST_POSTGRES_BIN")
	}
	return cmp.Or(os.Getenv("LAMINA_TEST_POSTGRES_BIN"), filepath.Dir(slices.Max(found)))
}

// unprivileged gives s's directory to the user "nobody" if the test runs as root, which PostgreSQL and
// PgBouncer refuse. It returns the command that runs another as that user.
func unprivileged(s *Server) []string {
	s.t.Helper()
	if os.Geteuid() != 0 {
		return nil
	}
	nobody, err := user.Lookup("nobody")
	must(s.t, err)
	uid, err := strconv.Atoi(nobody.Uid)
	must(s.t, err)
	must(s.t, os.Chown(s.dir, uid, -1))
	return []string{"setpriv", "--reuid", nobody.Uid, "--regid", nobody.Gid, "--clear-groups", "--pdeathsig", "QUIT"}
}

// Program returns the path of one of PostgreSQL's programs, such as "pgbench".
func (p *PostgresServer) Program(name string) string { return filepath.Join(p.bin, name) }

// URLFor returns the URL with which a role logs in to a database.
func (p *PostgresServer) URLFor(role, database string) string {
	return postgresURL(p.addr, role, database)
}

func postgresURL(addr, role, database string) string {
	return fmt.Sprintf("postgres://%s@%s/%s?sslmode=disable", role, addr, database)
}

func (p *PostgresServer) run(program string, args ...string) {
	p.t.Helper()
	argv := slices.Concat(p.as, []string{p.Program(program)}, args)
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir = p.dir
	forkMu.Lock()
	var out strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &out
	err := cmd.Start()
	forkMu.Unlock()
	if err == nil {
		err = cmd.Wait()
	}
	if err != nil {
		p.t.Fatalf("testserver: %s: %v\n%s", program, err, out.String())
	}
}

// ColdBackup restarts the server, and copies its files while it is down. restore does the same to put them back.
func (p *PostgresServer) ColdBackup() (restore func()) {
	p.t.Helper()
	replace := func(to, from string) {
		p.Shutdown()
		must(p.t, os.RemoveAll(to))
		must(p.t, exec.Command("cp", "-Rp", from, to).Run())
		p.Start()
	}
	replace(p.file("backup"), p.file("data"))
	return func() { replace(p.file("data"), p.file("backup")) }
}

// Crash stops the server without a checkpoint, so that the next Start recovers from the log.
func (p *PostgresServer) Crash() { p.end(syscall.SIGQUIT) }

// Shutdown stops the server cleanly.
func (p *PostgresServer) Shutdown() { p.end(syscall.SIGINT) }

// end does not kill the server, which would leave its children and its shared memory behind.
func (p *PostgresServer) end(signal os.Signal) {
	p.mu.Lock()
	process, exited := p.process, p.exited
	p.mu.Unlock()
	if process != nil && process.Signal(signal) == nil {
		<-exited
	}
	p.Stop()
}

// PgBouncer starts a pooler in transaction mode in front of p, and returns the URL with which a role
// logs in to a database through it. LAMINA_TEST_PGBOUNCER names its binary.
func (p *PostgresServer) PgBouncer(t TB, role, database string) string {
	t.Helper()
	s := newServer(t, cmp.Or(os.Getenv("LAMINA_TEST_PGBOUNCER"), "pgbouncer"))
	config := s.writeFile("pgbouncer.ini", `[databases]
%s = host=127.0.0.1 port=%s user=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = any
pool_mode = transaction
server_round_robin = 1
`, database, portOf(p.addr), role, portOf(s.addr))
	must(t, os.Chmod(config, 0o644))
	s.argv = slices.Concat(unprivileged(s), s.argv, []string{config})
	s.Start()
	return postgresURL(s.addr, role, database)
}
