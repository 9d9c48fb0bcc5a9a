package main_test

import (
	"context"
	"testing"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/rowtag"
	"github.com/lamina/lamina/internal/testserver"
)

func TestExplainNamesRows(t *testing.T) {
	t.Parallel()
	lamina := tool{t, testserver.Redis(t).URL()}
	c, ctx := lamina.service("shop"), t.Context()
	byProject := rowtag.Rows("issues", "org_id+project_id", "3432,null")
	counts := mustDefine(lamina, c, cache.Spec[int, int]{Name: "count", TTL: time.Hour, Load: func(ctx context.Context, _ int) (int, error) {
		cache.Tag(ctx, "sale", rowtag.Table("issues"), byProject, rowtag.Rows("odd\x1b", "", ""))
		return 1, nil
	}})
	key := storedKey(ctx, lamina, counts, 1)
	lamina.must(c.InvalidateTags(ctx, byProject))

	where := "where org_id, project_id = #" + byProject[len(byProject)-12:]
	lamina.has(lamina.ok("explain", key), "TABLE STATE ROWS", "issues missing "+where, "issues unchanged all at once", `"odd\x1b" unchanged any`)
	lamina.has(lamina.ok("explain", "shop:gen:tag:"+byProject), where)
	if rows := toolJSON[struct{ Rows []struct{ Table string } }](lamina, "explain", key).Rows; len(rows) != 3 {
		t.Errorf("the JSON has the rows %v, want three", rows)
	}
}
