package ormtypes_test

import (
	"database/sql"
	"time"

	entsql "entgo.io/ent/dialect/sql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/shopspring/decimal"
	"github.com/uptrace/bun"
	"github.com/uptrace/bun/dialect/pgdialect"
	"gorm.io/datatypes"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/lamina/lamina/codec"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/test/ormtypes/internal/ent"
)

const tables = `
	CREATE TABLE shops (id bigint PRIMARY KEY, created_at timestamptz, updated_at timestamptz, deleted_at timestamptz,
		name text, attrs jsonb, tags jsonb, opened date);
	CREATE TABLE items (id bigint PRIMARY KEY, shop_id bigint, price numeric);
	CREATE TABLE categories (id serial PRIMARY KEY, name text, token text, attrs jsonb, category_children int);
	INSERT INTO shops VALUES (1, now(), now(), NULL, 'Corner', '` + document + `', '["a", "b"]', '2020-02-29');
	INSERT INTO items VALUES (1, 1, 12.50), (2, 1, 0)`

// postgresTypes reads its values from a real server.
func postgresTypes(t trial) {
	url := testserver.Postgres(t.T).URL()
	conn := must(pgx.Connect(t.Context(), url))
	defer conn.Close(t.Context())
	db := must(sql.Open("pgx", url))
	defer db.Close()
	must(db.ExecContext(t.Context(), tables))

	pgxTypes(t, conn)
	gormTypes(t, must(gorm.Open(postgres.New(postgres.Config{Conn: db}))))
	bunTypes(t, bun.NewDB(db, pgdialect.New()))
	entTypes(t, ent.NewClient(ent.Driver(entsql.OpenDB("postgres", db))))
}

func selected[V any](t trial, conn *pgx.Conn, columns string, scan pgx.RowToFunc[V]) V {
	return must(pgx.CollectOneRow(must(conn.Query(t.Context(), "SELECT "+columns+" FROM shops")), scan))
}

func pgxTypes(t trial, conn *pgx.Conn) {
	const common = `*, gen_random_uuid(), 1::int2 AS small, 1.5::float4 AS ratio, '\x01'::bytea, '192.0.2.1'::inet, ARRAY[1, NULL]`
	noOption(t, selected(t, conn, common, pgx.RowToMap))
	noOption(t, selected(t, conn, common, pgx.CollectableRow.Values))
	noOption(t, selected(t, conn, "id, name, created_at, deleted_at, opened, gen_random_uuid()", pgx.RowToStructByPos[struct {
		ID               pgtype.Int8
		Name             pgtype.Text
		Created, Deleted pgtype.Timestamptz
		Opened           pgtype.Date
		Key              pgtype.UUID
	}]))
	noOption(t, selected(t, conn, "name, attrs", pgx.RowToStructByName[struct {
		Name  string
		Attrs map[string]any
	}]))
	noOption(t, selected(t, conn, "ARRAY[12.50, 0, 'NaN', 1e30]::numeric[]", pgx.RowTo[[]pgtype.Numeric]))
	noOption(t, selected(t, conn, "interval '1 month 2 days 3 seconds'", pgx.RowTo[pgtype.Interval]))
	noOption(t, selected(t, conn, "tstzrange(created_at, NULL)", pgx.RowTo[pgtype.Range[pgtype.Timestamptz]]))
	noOption(t, selected(t, conn, "ARRAY[['a', NULL], ['c', 'd']]", pgx.RowTo[pgtype.Array[pgtype.Text]]))
	noOption(t, selected(t, conn, "polygon '((0,0),(1,1),(2,0))'", pgx.RowTo[pgtype.Polygon]))

	oneLine(t, codec.Msgpack{Types: &codec.Types{"numeric": pgtype.Numeric{}, "interval": pgtype.Interval{}}},
		selected(t, conn, "12.50 AS price, interval '1 day'", pgx.RowToMap))
}

type shop struct {
	gorm.Model
	Name   string
	Opened datatypes.Date
	Items  []*item
}

type item struct {
	ID, ShopID uint
	Price      decimal.Decimal
	Shop       *shop
}

func first[V any](t trial, db *gorm.DB) (v V) {
	check(t, db.Table("shops").Take(&v).Error)
	return v
}

func gormTypes(t trial, db *gorm.DB) {
	var rows []map[string]any
	check(t, db.Table("shops").Find(&rows).Error)
	noOption(t, rows)
	noOption(t, first[shop](t, db.Preload("Items")))
	noOption(t, first[struct{ Attrs datatypes.JSON }](t, db))
	noOption(t, first[struct{ Attrs datatypes.JSONMap }](t, db))
	noOption(t, first[struct{ Tags datatypes.JSONSlice[string] }](t, db))
	type attrs struct {
		ID   int64
		Name string
	}
	noOption(t, first[struct{ Attrs datatypes.JSONType[attrs] }](t, db))

	oneLine(t, codec.Msgpack{Unexported: codec.Keep}, datatypes.NewJSONType(map[string]any{"id": int64(1<<53 + 1)}))
	linked := new(first[shop](t, db.Preload("Items")))
	for _, it := range linked.Items {
		it.Shop = linked
	}
	oneLine(t, codec.Msgpack{LeaveOut: &codec.Paths{"Items[].Shop"}}, linked, without("Shop"))
}

type bunShop struct {
	bun.BaseModel `bun:"table:shops"`

	ID        int64 `bun:",pk"`
	CreatedAt time.Time
	DeletedAt bun.NullTime
	Attrs     map[string]any `bun:"type:jsonb"`
	Items     []bunItem      `bun:"rel:has-many,join:id=shop_id"`
}

type bunItem struct {
	bun.BaseModel `bun:"table:items"`

	ID     int64 `bun:",pk"`
	ShopID int64
	Price  decimal.NullDecimal
	Shop   *bunShop `bun:"rel:belongs-to,join:shop_id=id"`
}

func bunTypes(t trial, db *bun.DB) {
	var (
		one   bunShop
		items []bunItem
		row   map[string]any
	)
	check(t, db.NewSelect().Model(&one).Relation("Items").Scan(t.Context()))
	check(t, db.NewSelect().Model(&items).Relation("Shop").Scan(t.Context()))
	check(t, db.NewSelect().Table("shops").Scan(t.Context(), &row))
	noOption(t, &one)
	noOption(t, items)
	noOption(t, row)
}

func entTypes(t trial, client *ent.Client) {
	create := func(name string) *ent.CategoryCreate {
		return client.Category.Create().SetName(name).SetToken("sesame").SetAttrs(map[string]any{"rank": 1})
	}
	create("Kitchen").AddChildren(create("Kettles").SaveX(t.Context())).SaveX(t.Context())
	loaded := client.Category.Query().WithChildren().WithParent().Order(ent.Desc("id")).AllX(t.Context())

	got := oneLine(t, codec.Msgpack{Unexported: codec.Keep, JSONIgnored: codec.Omit}, loaded[0], without("config"), without("Token"))
	if children, err := got.Edges.ChildrenOrErr(); err != nil || len(children) != 1 || got.Token != "" {
		t.Errorf("got the children %v, %v, and the token %q", children, err, got.Token)
	} else if _, err := children[0].Edges.ChildrenOrErr(); !ent.IsNotLoaded(err) {
		t.Errorf("an edge that was not loaded gave %v", err)
	}
	oneLine(t, codec.Msgpack{Unexported: codec.Keep, JSONIgnored: codec.Keep, LeaveOut: &codec.Paths{"*.config"}}, loaded, without("config"))
}
