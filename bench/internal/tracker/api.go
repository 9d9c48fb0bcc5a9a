package main

import (
	"database/sql"
	"encoding/json"
	"net/http"
	"strconv"
)

// Each statement takes the tenant, the number in the path, and the id after which its rows start.
// Each read also shows the revision of the settings, so that one write can change every result.
var reads = map[string]string{
	"GET /tasks/{n}": `
		SELECT t.id, t.title, u.name, t.priority, s.revision
		FROM tasks t JOIN users u ON u.id = t.assignee_id, settings s
		WHERE t.tenant_id = $1 AND t.project_id = $2 AND t.id > $3 AND NOT t.done AND s.id = 1
		ORDER BY t.priority DESC, t.id LIMIT 25`,
	"GET /counts/{n}": `
		SELECT t.assignee_id, p.name, u.name, count(*) FILTER (WHERE NOT t.done), max(s.revision)
		FROM projects p JOIN tasks t ON t.project_id = p.id JOIN users u ON u.id = t.assignee_id, settings s
		WHERE p.tenant_id = $1 AND p.id = $2 AND t.id > $3 AND s.id = 1
		GROUP BY 1, 2, 3 ORDER BY 1`,
	"GET /comments/{n}": `
		SELECT c.id, c.body, u.name, t.priority, s.revision
		FROM tasks t JOIN comments c ON c.task_id = t.id JOIN users u ON u.id = c.author_id, settings s
		WHERE t.tenant_id = $1 AND t.id = $2 AND c.id > $3 AND s.id = 1
		ORDER BY c.id DESC LIMIT 25`,
}

// Each of these takes the tenant and the number in the path.
var writes = map[string]string{
	"POST /done/{n}": `UPDATE tasks SET done = NOT done WHERE tenant_id = $1 AND id = $2`,
	"POST /comments/{n}": `
		INSERT INTO comments (tenant_id, task_id, author_id, body)
		SELECT tenant_id, id, assignee_id, 'Done, I think.' FROM tasks WHERE tenant_id = $1 AND id = $2`,
	"POST /settings/{n}": `UPDATE settings SET revision = revision + 1 WHERE $1::int >= 0 AND id = $2`,
}

type line struct {
	ID       int64
	Text     string
	Name     string
	Number   int64
	Revision int64
}

// api returns the routes. They know nothing of a cache.
func api(db *sql.DB) http.Handler {
	mux := http.NewServeMux()
	route := func(pattern string, run func(r *http.Request, tenant, n, after int) ([]line, error)) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			user, _ := strconv.Atoi(r.FormValue("user"))
			after, _ := strconv.Atoi(r.FormValue("after"))
			n, _ := strconv.Atoi(r.PathValue("n"))
			var tenant int
			var lines []line
			err := db.QueryRowContext(r.Context(), `
				SELECT u.tenant_id FROM users u, settings s WHERE u.id = $1 AND u.id > $2 AND s.id = 1 AND s.revision >= 0`,
				user, after).Scan(&tenant)
			if err == nil {
				lines, err = run(r, tenant, n, after)
			}
			if err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
				return
			}
			_ = json.NewEncoder(w).Encode(lines)
		})
	}
	for pattern, query := range reads {
		route(pattern, func(r *http.Request, tenant, n, after int) ([]line, error) {
			return scan(db.QueryContext(r.Context(), query, tenant, n, after))
		})
	}
	for pattern, statement := range writes {
		route(pattern, func(r *http.Request, tenant, n, _ int) ([]line, error) {
			_, err := db.ExecContext(r.Context(), statement, tenant, n)
			return nil, err
		})
	}
	return mux
}

func scan(rows *sql.Rows, err error) ([]line, error) {
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var lines []line
	for rows.Next() {
		var l line
		if err := rows.Scan(&l.ID, &l.Text, &l.Name, &l.Number, &l.Revision); err != nil {
			return nil, err
		}
		lines = append(lines, l)
	}
	return lines, rows.Err()
}
