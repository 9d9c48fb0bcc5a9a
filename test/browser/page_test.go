package browser

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
)

var screenshots = flag.String("screenshots", "", "save screenshots in this `directory`, after a minute of traffic")

// click does not use the mouse, since the overview replaces its elements as it refreshes.
func click(selector string) chromedp.Action[chromedp.Void] {
	return chromedp.Evaluate[chromedp.Void](fmt.Sprintf("document.querySelector(%q).click()", selector))
}

func text(selector string) string {
	return fmt.Sprintf("document.querySelector(%q)?.textContent", selector)
}

func TestStatusPage(t *testing.T) {
	b := openTab(t)
	url, server := serveCatalog(t)
	if *screenshots != "" {
		time.Sleep(time.Minute)
	}

	// The overview refreshes by itself, which also shows that the content policy lets its script run.
	b.do(chromedp.Navigate(url))
	b.await(text("#reads") + " !== " + strconv.Quote(evaluate[string](b, text("#reads"))))
	b.await(`document.querySelector("#entity-product .bar") && document.querySelector("#hot a")`)
	b.checkLooks("overview")

	b.follow(click("#entity-pages a"))
	b.await(`document.querySelector(".plot polygon") && document.querySelector("#causes") && document.querySelector("#routes")`)
	b.checkLooks("entity")
	b.follow(click(`button[value="shadow"]`))
	b.await(text(`button[aria-pressed="true"]`) + ` === "shadow" && ` + text("#banner") + `.includes("pages is in shadow mode")`)
	b.follow(click(`button[value="on"]`))
	b.do(chromedp.Navigate(url))

	b.follow(click("#hot a"))
	b.await(`document.querySelector(".tier-l1 .pill") && document.querySelector(".tier-l2 .pill")`)
	b.checkLooks("explain")

	b.do(chromedp.Navigate(url))
	must(t, server.Kill())
	b.await(`!document.getElementById("offline").hidden`)
}

// checkLooks checks that the page fits a desktop and a phone, and has a light and a dark form.
func (b tab) checkLooks(name string) {
	b.t.Helper()
	backgrounds := map[string]bool{}
	for _, scheme := range []string{"dark", "light"} {
		_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
		})
		must(b.t, err)
		backgrounds[evaluate[string](b, "getComputedStyle(document.body).backgroundColor")] = true
		for _, width := range []int64{360, 1200} {
			b.do(chromedp.EmulateViewport(width, 800))
			if taken := evaluate[int64](b, "document.documentElement.scrollWidth"); taken > width {
				b.t.Errorf("the %s takes %d pixels of a window of %d", name, taken, width)
			}
			if *screenshots != "" {
				png, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
				must(b.t, err)
				must(b.t, os.WriteFile(filepath.Join(*screenshots, fmt.Sprintf("%s-%s-%d.png", name, scheme, width)), png, 0o600))
			}
		}
	}
	if len(backgrounds) != 2 {
		b.t.Errorf("the %s has the backgrounds %v in light and dark", name, backgrounds)
	}
}
