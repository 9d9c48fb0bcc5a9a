package main

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/keyspace"
)

var org = keyspace.NewDimension("org", nil)

func orgOf(ctx context.Context) string {
	name, _ := org.Value(ctx) // the cache has checked that it is set
	return name
}

type user struct{ Name, Email string }

// A directory reads users through the cache.
type directory struct {
	db    *sql.DB
	cache *cache.Cache

	users  *cache.Entity[int64, user]
	emails *cache.Entity[string, int64]
	teams  *cache.Entity[string, []int64]
}

func notFound(err error) error {
	if errors.Is(err, sql.ErrNoRows) {
		return cache.ErrNotFound
	}
	return err
}

func (d *directory) defineUsers() (err error) {
	d.users, err = cache.Define(d.cache, cache.Spec[int64, user]{
		Name: "user", TTL: time.Hour, NotFoundTTL: time.Hour,
		Scope: []*keyspace.Dimension{org},
		Load: func(ctx context.Context, id int64) (u user, err error) {
			const query = `SELECT name, email FROM users WHERE org = $1 AND id = $2`
			err = d.db.QueryRowContext(ctx, query, orgOf(ctx), id).Scan(&u.Name, &u.Email)
			return u, notFound(err) // turns sql.ErrNoRows into cache.ErrNotFound
		},
	})
	return err
}

func (d *directory) defineEmails() (err error) {
	d.emails, err = cache.Define(d.cache, cache.Spec[string, int64]{
		Name: "user-id", TTL: time.Hour, NotFoundTTL: time.Hour,
		Scope: []*keyspace.Dimension{org},
		Load: func(ctx context.Context, email string) (id int64, err error) {
			const query = `SELECT id FROM users WHERE org = $1 AND email = $2`
			err = d.db.QueryRowContext(ctx, query, orgOf(ctx), email).Scan(&id)
			return id, notFound(err)
		},
	})
	return err
}

func (d *directory) userByEmail(ctx context.Context, email string) (user, error) {
	id, err := d.emails.Get(ctx, email)
	if err != nil {
		return user{}, err
	}
	return d.users.Get(ctx, id)
}

func (d *directory) defineTeams() (err error) {
	d.teams, err = cache.Define(d.cache, cache.Spec[string, []int64]{
		Name: "team", TTL: time.Hour,
		Scope: []*keyspace.Dimension{org},
		Load:  d.memberIDs, // SELECT id FROM users WHERE org = $1 AND team = $2
	})
	return err
}

func (d *directory) memberIDs(ctx context.Context, team string) (ids []int64, err error) {
	rows, err := d.db.QueryContext(ctx, `SELECT id FROM users WHERE org = $1 AND team = $2`, orgOf(ctx), team)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var id int64
		if err := rows.Scan(&id); err != nil {
			return nil, err
		}
		ids = append(ids, id)
	}
	return ids, rows.Err()
}

func (d *directory) members(ctx context.Context, team string) (map[int64]user, error) {
	ids, err := d.teams.Get(ctx, team)
	if err != nil {
		return nil, err
	}
	return d.users.GetMany(ctx, ids)
}
