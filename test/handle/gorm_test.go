package handle_test

import (
	"context"
	"fmt"
	"testing"

	gormpostgres "gorm.io/driver/postgres"
	gormsqlite "gorm.io/driver/sqlite"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"
)

type Shop struct {
	gorm.Model
	Name  string
	Items []Item
}

type Item struct {
	gorm.Model
	Name   string
	ShopID uint
	Shop   *Shop
}

func TestGORM(t *testing.T) {
	onDrivers(t, func(t *testing.T, s *site) {
		in := s.open()
		dialector := gormsqlite.New(gormsqlite.Config{Conn: in.db})
		if s.isPostgres() {
			dialector = gormpostgres.New(gormpostgres.Config{Conn: in.db})
		}
		db := must(gorm.Open(dialector, &gorm.Config{Logger: logger.Discard}))
		check(db.AutoMigrate(&Shop{}, &Item{}))
		check(db.Create([]*Shop{{Name: "Corner", Items: []Item{{Name: "Pan"}}}, {Name: "Mall", Items: []Item{{Name: "Pot"}}}}).Error)
		in.watcher.WatchAll()
		check(in.watcher.Install(t.Context()))
		check(in.watcher.Start(t.Context()))

		var probes []*probe
		for _, session := range []func(context.Context) *gorm.DB{
			db.WithContext,
			func(context.Context) *gorm.DB { return db },
			func(context.Context) *gorm.DB { return db.Session(&gorm.Session{PrepareStmt: true}) },
		} {
			preloaded := in.probe(func(ctx context.Context) (shown string, err error) {
				var shop Shop
				err = session(ctx).Preload("Items", func(db *gorm.DB) *gorm.DB { return db.Order("id") }).First(&shop, 1).Error
				for _, item := range shop.Items {
					shown += fmt.Sprintf("%s:%s ", shop.Name, item.Name)
				}
				return shown, err
			})
			joined := in.probe(func(ctx context.Context) (shown string, err error) {
				var items []Item
				err = session(ctx).Joins("Shop").Order("items.id").Find(&items, "shop_id = ?", 1).Error
				for _, item := range items {
					shown += fmt.Sprintf("%s:%s ", item.Shop.Name, item.Name)
				}
				return shown, err
			})
			probes = append(probes, preloaded, joined)
		}
		after := func(change *gorm.DB, want string) {
			t.Helper()
			check(change.Error)
			for _, p := range probes {
				p.wantStored(want)
			}
		}
		after(db, "Corner:Pan ")
		if s.isPostgres() {
			check(db.Model(&Shop{}).Where("id = 2").Update("name", "Market").Error)
			check(db.Create(&Item{Name: "Lid", ShopID: 2}).Error)
			for _, p := range probes {
				p.wantHit("Corner:Pan ")
			}
		}
		after(db.Model(&Shop{}).Where("id = 1").Update("name", "Nook"), "Nook:Pan ")
		after(db.Model(&Item{}).Where("name = 'Pot'").Update("shop_id", 1), "Nook:Pan Nook:Pot ")
		after(db.Delete(&Item{}, 1), "Nook:Pot ")
		after(db.Unscoped().Model(&Item{}).Where("id = 1").Update("deleted_at", nil), "Nook:Pan Nook:Pot ")
	}, "pgx", "sqlite3")
}
