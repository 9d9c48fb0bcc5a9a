package sqlwatch_test

import (
	"context"
	"database/sql"
	"errors"
	"log"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/sqlwatch"
)

// The service's own, which the examples take as given.
var (
	ctx                  context.Context
	c                    *cache.Cache
	db, primary, replica *sql.DB
	w                    *sqlwatch.Watcher
	org                  *keyspace.Dimension

	loadUser        func(context.Context, int64) (User, error)
	findUserByEmail func(context.Context, string) (int64, error)
	listIssues      func(context.Context, IssueFilter) ([]int64, error)
	countUsers      func(context.Context, bool) (int, error)
)

type User struct{ Name string }

type IssueFilter struct {
	Project int64
	State   string
	Page    int
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleWatcher_Rows() {
	run := func() error {
		w, err := sqlwatch.New(c, db, sqlwatch.Options{Dialect: sqlwatch.Postgres})
		if err != nil {
			return err
		}
		defer w.Close()

		byID := w.Rows("users", "id")
		users, err := cache.Define(c, cache.Spec[int64, User]{
			Name: "user", TTL: 24 * time.Hour, NotFoundTTL: time.Hour,
			Tags: func(_ context.Context, id int64) []string { return byID.Tags(id) },
			Load: loadUser,
		})
		if err != nil {
			return err
		}

		if err := w.Install(ctx); err != nil { // or give w.Schema() to a migration tool
			return err
		}
		if err := w.Start(ctx); err != nil {
			return err
		}

		_, err = users.Get(ctx, 7)
		return err
	}
	check(run())
}

func ExampleWatcher_Sync() {
	rename := func(id int64, name string) error {
		if _, err := db.ExecContext(ctx, `UPDATE users SET name = $1 WHERE id = $2`, name, id); err != nil {
			return err
		}
		if err := w.Sync(ctx); err != nil && !errors.Is(err, cache.ErrQueued) {
			return err // the write has committed, but a read may not show it yet
		}
		return nil
	}
	check(rename(7, "Ada"))
}

func ExampleWatcher_Rows_secondKey() {
	byEmail := w.Rows("users", "email")
	_, err := cache.Define(c, cache.Spec[string, int64]{
		Name: "user-id", TTL: 24 * time.Hour, NotFoundTTL: time.Hour,
		Tags: func(_ context.Context, email string) []string { return byEmail.Tags(email) },
		Load: findUserByEmail, // SELECT id FROM users WHERE email = $1
	})
	check(err)
}

func ExampleWatcher_Rows_list() {
	byProject := w.Rows("issues", "org_id", "project_id")
	_, err := cache.Define(c, cache.Spec[IssueFilter, []int64]{
		Name: "issue-list", TTL: time.Hour, Scope: []*keyspace.Dimension{org},
		Tags: func(ctx context.Context, f IssueFilter) []string {
			id, _ := org.Value(ctx)
			return byProject.Tags(id, f.Project)
		},
		Load: listIssues, // ... WHERE org_id = $1 AND project_id = $2 AND state = $3 ORDER BY ... LIMIT ...
	})
	check(err)
}

func ExampleWatcher_Rows_count() {
	allUsers := w.Rows("users")
	_, err := cache.Define(c, cache.Spec[bool, int]{
		Name: "user-count", TTL: time.Hour,
		Tags: func(context.Context, bool) []string { return allUsers.Tags() },
		Load: countUsers, // SELECT count(*) FROM users WHERE active = $1
	})
	check(err)
}

func ExampleWatcher_Rows_join() {
	issueByID, projectByID := w.Rows("issues", "id"), w.Rows("projects", "id")
	_, err := cache.Define(c, cache.Spec[int64, string]{
		Name: "issue-heading", TTL: time.Hour,
		Tags: func(_ context.Context, id int64) []string { return issueByID.Tags(id) },
		Load: func(ctx context.Context, id int64) (heading string, err error) {
			var project int64
			err = db.QueryRowContext(ctx, `SELECT p.id, p.name || ': ' || i.title
				FROM issues i JOIN projects p ON p.id = i.project_id WHERE i.id = $1`, id).Scan(&project, &heading)
			cache.Tag(ctx, projectByID.Tags(project)...)
			return heading, err
		},
	})
	check(err)
}

func ExampleOptions_replicas() {
	w, err := sqlwatch.New(c, primary, sqlwatch.Options{Dialect: sqlwatch.Postgres, Replicas: []*sql.DB{replica}})
	check(err)
	defer w.Close()
}

func ExampleOptions_regions() {
	const region = "eu"
	w, err := sqlwatch.New(c, primary, sqlwatch.Options{
		Dialect:  sqlwatch.Postgres,
		Name:     "shop_" + region,
		Replicas: []*sql.DB{replica}, // this region's
	})
	check(err)
	defer w.Close()
}
