package plan

import (
	"context"
	"slices"
	"strings"

	"github.com/lamina/lamina/sqlwatch/internal/catalog"
	"github.com/lamina/lamina/sqlwatch/internal/sqltext"
)

// The columns of EXPLAIN.
const (
	opcodeColumn   = 1
	pageColumn     = 3 // p2
	databaseColumn = 4 // p3
	functionColumn = 5 // p4
)

// SQLite's own functions that read more than their arguments. Those of the time do so if an argument is "now".
var (
	sqliteClock    = setOf("current_date current_time current_timestamp")
	sqliteTimes    = setOf("date time datetime julianday unixepoch strftime timediff")
	sqliteVolatile = setOf("random randomblob")
	sqliteSession  = setOf("changes total_changes last_insert_rowid load_extension sqlite_offset")

	sqliteRowFunctions = setOf("json_each json_tree jsonb_each jsonb_tree")
)

// sqliteSchema is the main database's tables, indexes and views.
type sqliteSchema struct {
	tableAt map[string]string // by the root page of the table, or of one of its indexes
	views   map[string]string // their SQL, by name in lower case
	virtual set               // in lower case
}

// analyzeSQLite reads the statement's program, which opens each table and index by its root page. The savepoint
// keeps the schema from changing meanwhile.
//
// It is not interrupted, since modernc's driver reports an ended context even for a statement that has taken effect.
// A savepoint that stayed open would keep all later writes on the connection from being committed.
func analyzeSQLite(ctx context.Context, r *request) error {
	conn := r.session.Conn
	uninterrupted := context.WithoutCancel(ctx)
	if err := conn.Exec(uninterrupted, "SAVEPOINT lamina_plan"); err != nil {
		return err
	}
	failure := r.readProgram(uninterrupted)
	if err := conn.Exec(uninterrupted, "RELEASE lamina_plan"); err != nil {
		return err
	}
	if failure != nil {
		r.fail(failure)
	}
	return ctx.Err()
}

func (r *request) readProgram(ctx context.Context) error {
	// This comes first, since EXPLAIN alone does not notice that another connection has changed the schema.
	schema, err := readSQLiteSchema(ctx, r.session.Conn)
	if err != nil {
		return err
	}
	program, err := r.session.Conn.Query(ctx, "EXPLAIN "+r.text[:r.tokens[len(r.tokens)-1].End], r.args...)
	if err != nil {
		return err
	}
	written, err := r.followViews(schema)
	if err != nil {
		return err
	}
	tables := make(set)
	functions := make(set)
	for _, op := range program {
		switch op[opcodeColumn] {
		case "OpenRead", "ReopenIdx":
			name := schema.tableAt[op[pageColumn]]
			if op[databaseColumn] != "0" || name == "" {
				r.refuse("", "it reads the schema, or a temporary or attached table")
			}
			tables[name] = true
		case "OpenWrite", "VUpdate":
			r.refuse("", "it is not a query that only reads")
			r.Writes = true
		case "VOpen":
			r.judgeVirtual(schema, written)
		case "Function", "PureFunc", "AggStep":
			name, _, _ := strings.Cut(op[functionColumn], "(")
			functions[strings.ToLower(name)] = true
		}
	}
	if err := r.judgeSQLiteFunctions(ctx, functions, written); err != nil {
		return err
	}
	temporary, err := r.session.Conn.Query(ctx, sqlNamed("sqlite temporary tables"))
	if err != nil {
		return err
	}
	for _, row := range temporary {
		if foldedWords(written)[strings.ToLower(row[0])] {
			r.refuse("", "it reads %s, which is temporary", row[0])
			r.temporary = true
		}
	}
	for _, name := range tables.list() {
		if err := r.addSQLiteTable(ctx, name, written); err != nil {
			return err
		}
	}
	return nil
}

func readSQLiteSchema(ctx context.Context, conn Conn) (sqliteSchema, error) {
	s := sqliteSchema{make(map[string]string), make(map[string]string), make(set)}
	objects, err := conn.Query(ctx, sqlNamed("sqlite objects"))
	for _, row := range objects {
		kind, name, table, page, sql := row[0], row[1], row[2], row[3], row[4]
		switch {
		case kind == "view":
			s.views[strings.ToLower(name)] = sql
		case page == "0":
			s.virtual[strings.ToLower(name)] = true
		default:
			s.tableAt[page] = table
		}
	}
	return s, err
}

// foldedWords returns all that could be a name, in lower case. SQLite takes a string for a name where it needs one.
func foldedWords(texts []sqltext.Tokens) set {
	words := make(set)
	for _, t := range slices.Concat(texts...) {
		if t.IsName() || t.Kind == sqltext.String {
			words[strings.ToLower(t.Text)] = true
		}
	}
	return words
}

// followViews returns the statement, and the views that it names at any depth.
func (r *request) followViews(schema sqliteSchema) ([]sqltext.Tokens, error) {
	written := []sqltext.Tokens{r.tokens}
	for i := 0; i < len(written); i++ {
		for word := range foldedWords(written[i : i+1]) {
			sql, isView := schema.views[word]
			if !isView || slices.Contains(r.Uses, word) {
				continue
			}
			tokens, err := sqltext.Split(sql, sqltext.SQLite)
			if err != nil {
				return nil, err
			}
			r.Uses = append(r.Uses, word)
			written = append(written, tokens)
		}
	}
	return written, nil
}

// judgeVirtual lets a statement open a virtual table only if that can only be json_each or its like.
func (r *request) judgeVirtual(schema sqliteSchema, written []sqltext.Tokens) {
	harmless := false
	for word := range foldedWords(written) {
		harmless = harmless || sqliteRowFunctions[word]
		own := word == "dbstat" || strings.HasPrefix(word, "pragma_") || strings.HasPrefix(word, "sqlite_")
		if own || schema.virtual[word] {
			r.refuse("", "it reads %s, which is a virtual table", word)
		}
	}
	if !harmless {
		r.refuse("", "it reads a virtual table")
	}
}

func (r *request) judgeSQLiteFunctions(ctx context.Context, called set, written []sqltext.Tokens) error {
	if len(called) == 0 {
		return nil
	}
	all, err := r.session.Conn.Query(ctx, sqlNamed("sqlite functions"))
	for _, row := range all {
		name := row[0]
		builtin := row[1] == "1"
		deterministic := row[2] == "1"
		switch {
		case !called[name]:
		case !builtin && !deterministic:
			r.refuse("If it reads nothing but its arguments, register it as deterministic.",
				"it calls %s, which may read tables unseen", name)
			r.Writes = true
		case !builtin:
			r.Uses = append(r.Uses, name)
		case sqliteSession[name]:
			r.refuse("", "it calls %s, which reads or changes what is not watched", name)
		case sqliteVolatile[name]:
			r.Volatile = true
		case sqliteClock[name]:
			r.Clock = true
		case sqliteTimes[name]:
			r.takesTimes = true
			r.Clock = r.Clock || slices.ContainsFunc(written, mayMeanNow)
			r.ParsesTimes = r.ParsesTimes || slices.ContainsFunc(written, givesAnyTime)
		}
	}
	return err
}

// mayMeanNow reports whether a text gives a function of the time "now", or no time, which means the same.
func mayMeanNow(tokens sqltext.Tokens) bool {
	for i, t := range tokens {
		text := strings.ToLower(t.Text)
		if t.Kind != sqltext.Word && (text == "now" || strings.HasPrefix(text, "subsec")) {
			return true
		}
		onlyFormat := text == "strftime" && !tokens.At(i+3).Is(",")
		if tokens.IsCall(i) && sqliteTimes[text] && (tokens.At(i+2).Is(")") || onlyFormat) {
			return true
		}
	}
	return false
}

// givesAnyTime reports whether a text gives a function of the time one that is neither a constant nor an argument.
func givesAnyTime(tokens sqltext.Tokens) bool {
	for i, t := range tokens {
		name := strings.ToLower(t.Text)
		if !tokens.IsCall(i) || !sqliteTimes[name] {
			continue
		}
		times := tokens.Arguments(i)
		switch name {
		case "timediff":
		case "strftime":
			times = times[1:min(2, len(times))]
		default:
			times = times[:1]
		}
		if slices.ContainsFunc(times, func(time sqltext.Tokens) bool { return !isSQLiteValue(time) }) {
			return true
		}
	}
	return false
}

// isSQLiteValue reports whether the tokens are one constant or one parameter, such as ?, ?1 or :name.
func isSQLiteValue(tokens sqltext.Tokens) bool {
	first := tokens.At(0)
	if first.Is("?") || first.Is(":") || first.Is("@") || first.Is("$") {
		return len(tokens) <= 2
	}
	return len(tokens) == 1 && !first.IsName()
}

// addSQLiteTable makes the result depend on a whole table. A column counts if the texts could mean it.
func (r *request) addSQLiteTable(ctx context.Context, name string, written []sqltext.Tokens) error {
	watched := r.catalog.Tables[catalog.Name{Schema: "main", Table: name}]
	if watched == nil {
		r.refuseUnwatched(name)
	}
	if r.Refusal != "" {
		return nil
	}
	columns, err := r.session.Conn.Query(ctx, sqlNamed("sqlite columns"), name)
	if err != nil {
		return err
	}
	words := foldedWords(written)
	if namesRowid(words, columns) {
		key, err := r.session.Conn.Query(ctx, sqlNamed("sqlite integer primary key"), name, name)
		if err != nil {
			return err
		}
		if len(key) == 0 {
			r.refuse("Give the table an INTEGER PRIMARY KEY.",
				"it may read the rowid of %s, which VACUUM can change", name)
			return nil
		}
		words[strings.ToLower(key[0][0])] = true
	}
	all := slices.ContainsFunc(written, readsUnnamedColumns) || slices.ContainsFunc(columns, func(c []string) bool {
		generated := c[1] != "0"
		return generated && words[strings.ToLower(c[0])]
	})
	read := Read{Table: watched.Label}
	for _, c := range columns {
		if !all && !words[strings.ToLower(c[0])] {
			continue
		}
		if slices.ContainsFunc(watched.Busy, func(busy string) bool { return strings.EqualFold(busy, c[0]) }) {
			r.refuseBusy(watched.Label, c[0])
		}
		read.Columns = append(read.Columns, c[0])
	}
	slices.Sort(read.Columns)
	r.steps = append(r.steps, step{table: &table{Table: watched}})
	r.addRead(read)
	return nil
}

// namesRowid reports whether the words have a name of the rowid that none of the table's columns has taken.
func namesRowid(words set, columns [][]string) bool {
	return slices.ContainsFunc([]string{"rowid", "_rowid_", "oid"}, func(name string) bool {
		return words[name] && !slices.ContainsFunc(columns, func(c []string) bool { return strings.EqualFold(c[0], name) })
	})
}

// readsUnnamedColumns finds a star that selects, a natural join, or "IN table".
func readsUnnamedColumns(tokens sqltext.Tokens) bool {
	for i, t := range tokens {
		before := tokens.At(i - 1)
		selects := before.Is("select") || before.Is("distinct") || before.Is("all") || before.Is(",") || before.Is(".")
		if t.Is("*") && selects || t.Is("natural") || before.Is("in") && !t.Is("(") {
			return true
		}
	}
	return false
}
