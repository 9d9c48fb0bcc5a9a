CREATE TABLE settings (id int PRIMARY KEY, revision bigint NOT NULL);
CREATE TABLE tenants (id int PRIMARY KEY, name text NOT NULL);
CREATE TABLE users (id int PRIMARY KEY, tenant_id int NOT NULL REFERENCES tenants, name text NOT NULL);
CREATE TABLE projects (id int PRIMARY KEY, tenant_id int NOT NULL REFERENCES tenants, name text NOT NULL);
CREATE TABLE tasks (
    id int PRIMARY KEY,
    tenant_id int NOT NULL REFERENCES tenants,
    project_id int NOT NULL REFERENCES projects,
    assignee_id int NOT NULL REFERENCES users,
    title text NOT NULL,
    priority int NOT NULL,
    done boolean NOT NULL
);
CREATE TABLE comments (
    id bigserial PRIMARY KEY,
    tenant_id int NOT NULL REFERENCES tenants,
    task_id int NOT NULL REFERENCES tasks,
    author_id int NOT NULL REFERENCES users,
    body text NOT NULL
);

-- A tenant has 10 users and 5 projects, a project has 400 tasks, and a task has 2 comments. Ids start at 0.
INSERT INTO settings VALUES (1, 0);
INSERT INTO tenants SELECT i, 'Tenant ' || i FROM generate_series(0, :tenants - 1) i;
INSERT INTO users SELECT i, i / 10, 'User ' || i FROM generate_series(0, :tenants * 10 - 1) i;
INSERT INTO projects SELECT i, i / 5, 'Project ' || i FROM generate_series(0, :tenants * 5 - 1) i;
INSERT INTO tasks SELECT i, i / 2000, i / 400, i / 2000 * 10 + i % 10, 'Task ' || md5(i::text), i % 7, i % 3 = 0
FROM generate_series(0, :tenants * 2000 - 1) i;
INSERT INTO comments (tenant_id, task_id, author_id, body)
SELECT i / 4000, i / 2, i / 4000 * 10 + i % 10, repeat(md5(i::text), 3) FROM generate_series(0, :tenants * 4000 - 1) i;

CREATE INDEX ON users (tenant_id);
CREATE INDEX ON projects (tenant_id);
CREATE INDEX ON tasks (tenant_id);
CREATE INDEX ON tasks (project_id);
CREATE INDEX ON comments (task_id);
ANALYZE;
