package dialect

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"sync"
	"text/template"
	"time"

	"github.com/lamina/lamina/sqlwatch/internal/sqltext"
)

// Templates are the statements of a dialect's .sql files. Each follows a line "-- name: NAME" and its own comment,
// and is a [text/template] with the functions ident, text and json.
type Templates struct{ parsed func() *template.Template }

// NewTemplates takes the files, and the dialect's way to quote a string.
func NewTemplates(files fs.FS, quoteText func(string) string) Templates {
	return Templates{sync.OnceValue(func() *template.Template {
		all := template.New("").Funcs(template.FuncMap{
			"ident": sqltext.QuoteName,
			"text":  func(value any) string { return quoteText(fmt.Sprint(value)) },
			"json":  JSON,
		})
		names, _ := fs.Glob(files, "*.sql") // the pattern is sound
		for _, file := range names {
			content, _ := fs.ReadFile(files, file) // it is embedded
			for _, section := range strings.Split(string(content), "-- name: ")[1:] {
				name, body, _ := strings.Cut(section, "\n")
				for strings.HasPrefix(body, "--") {
					_, body, _ = strings.Cut(body, "\n")
				}
				template.Must(all.New(strings.TrimSpace(name)).Parse(strings.TrimRight(body, ";\r\n")))
			}
		}
		return all
	})}
}

// Render returns the statement with that name. It panics if the files lack it, or it does not suit data.
func (t Templates) Render(name string, data any) string {
	var text strings.Builder
	if err := t.parsed().ExecuteTemplate(&text, name, data); err != nil {
		panic(err)
	}
	return text.String()
}

// Bind returns Render for one data, which renders each statement only once.
func (t Templates) Bind(data any) func(name string) string {
	var rendered sync.Map
	return func(name string) string {
		text, ok := rendered.Load(name)
		if !ok {
			text, _ = rendered.LoadOrStore(name, t.Render(name, data))
		}
		return text.(string)
	}
}

// JSON encodes plain data.
func JSON(value any) string {
	text, _ := json.Marshal(value) // plain data always can be
	return string(text)
}

// A Conn is a pool or a transaction.
type Conn interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// A Session runs statements under one context.
type Session struct {
	Ctx  context.Context
	Conn Conn
}

// Exec runs a statement.
func (s Session) Exec(query string, args ...any) error {
	_, err := s.Conn.ExecContext(s.Ctx, query, args...)
	return err
}

// Each scans every row of a query into dest, and then calls row.
func (s Session) Each(query string, args, dest []any, row func() error) error {
	rows, err := s.Conn.QueryContext(s.Ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(dest...); err != nil {
			return err
		}
		if err := row(); err != nil {
			return err
		}
	}
	return rows.Err()
}

// Scan reads the one row of a query, and leaves dest alone if there is none.
func (s Session) Scan(query string, args []any, dest ...any) error {
	return s.Each(query, args, dest, func() error { return nil })
}

// Texts returns the one column of a query.
func (s Session) Texts(query string, args ...any) (texts []string, err error) {
	var text string
	err = s.Each(query, args, []any{&text}, func() error {
		texts = append(texts, text)
		return nil
	})
	return texts, err
}

// SQLState returns the code of a server's error, or "".
func SQLState(err error) string {
	if err == nil {
		return "" // without an allocation, since each write asks
	}
	var failure interface{ SQLState() string }
	if errors.As(err, &failure) {
		return failure.SQLState()
	}
	return ""
}

// WhileBusy repeats try for as long as it fails for want of a lock, which busy tells from its error.
func WhileBusy(ctx context.Context, pause time.Duration, busy func(error) bool, try func() error) error {
	for {
		err := try()
		if err == nil || !busy(err) {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return fmt.Errorf("%w, while another transaction held a lock: %w", ctx.Err(), err)
		}
	}
}
