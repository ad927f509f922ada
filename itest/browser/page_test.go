//go:build browser

package browser

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/chromedp/chromedp"
)

const (
	// markup is a row, as the commands take and show it. It sorts among the first.
	markup = `0003</script><img src=x onerror="console.error('ran')">&amp;\xFF\x00`
	chart  = `$("#memory polyline").getAttribute("points")`
)

// evenSplits divides the rows that stress ingest writes among n tablets.
func evenSplits(n int) (rows []string) {
	for i := 1; i < n; i++ {
		rows = append(rows, fmt.Sprintf("%05x", i*(1<<20)/n))
	}
	return rows
}

func (b *tab) wantNoMarkup() {
	b.t.Helper()
	if n := eval[int](b, `document.querySelectorAll("body img, body script").length`); n > 0 {
		b.t.Errorf("users' text became %d elements", n)
	}
}

func TestAnOperatorSeesAFailureAndRepairsIt(t *testing.T) {
	s := startServer(t)
	s.sh(`tabletd create users
		tabletd create with_a_name_that_is_far_too_long_for_one_line_of_a_narrow_screen
		tabletd put users ana info city Lisbon
		tabletd stress ingest --table events --cells 1000 --seed 1
		tabletd split events "$@"`, append(evenSplits(9999), markup)...)

	b := s.openPage()
	b.awaitText("h1", "No problems")
	b.awaitText("#tablets .pager", "1–20 of 10,000")
	b.awaitText("#tablets tbody", "(-inf, "+markup+"]")
	b.wantNoMarkup()
	b.checkLayouts("healthy")

	run(b, chromedp.Click(chromedp.CSS("#tablets [rel=next]")))
	b.awaitText("#tablets .pager", "21–40 of 10,000")
	run(b, chromedp.Click(chromedp.CSS(".strip a:nth-child(51)")))
	b.awaitText("#tablets .pager", "5,001–5,020 of 10,000")
	run(b, chromedp.SendKeys(chromedp.CSS("[name=row]"), `\xFF`+"\r"))
	b.awaitText("#tablets [aria-current]", "+inf]")
	run(b, chromedp.Click(chromedp.CSS("header a")))
	b.awaitText("#tablets .pager", "1–20 of")

	// From here on the page is never loaded again, which would lose what is typed.
	run(b, chromedp.SendKeys(chromedp.CSS("[name=row]"), "half a row"))
	before := eval[string](b, chart)
	s.sh(`tabletd config set --table events --force table.class.loader.context=missing`)
	b.awaitText(".problem h2", "Settings cannot work in events")
	s.sh(`for row in "$@"; do
			tabletd put events "$row" f q v
			tabletd flush events --row "$row" || test $? = 3
		done`, markup, "0004", "2b", "2c", "2e", "7", "c1", "c4")
	b.awaitText(".problem dl + dl", "8 tablets")
	b.awaitText(".examples", "(-inf, "+markup+"]")
	b.awaitText("h1", "1 problem")
	b.awaitText(".problem h2", "Minor compactions fail in events")
	b.awaitText(".cause", `unknown class loader context "missing"`)
	b.await(`/Since\s+.* ago .*\s+Next retry\s+(in|now).*\s+Holds\s+[1-9].* of memory/.test($(".details").innerText)`)
	b.await(`$(".strip a").className == "bad"`)
	b.await(fmt.Sprintf(`%s != %q`, chart, before))
	b.await(`$("#compactions .failed polyline").getAttribute("points").includes(",0 ")`)
	b.wantNoMarkup()
	b.checkLayouts("failing")

	command := b.copyCommand()
	if want := "tabletd config unset --table events table.class.loader.context"; command != want {
		t.Fatalf("the button selects %q, want %q", command, want)
	}
	s.sh(command)
	b.awaitText("h1", "No problems")
	if typed := eval[string](b, `$("[name=row]").value`); typed != "half a row" {
		t.Errorf("updates changed what was typed to %q", typed)
	}

	// A setting's name is a user's text too, in the page and in the shell.
	for _, name := range []string{`<img>'  $(touch ran); "`, "a'\n`touch ran`\\x41\u202e"} {
		s.sh(`tabletd config set --table users --force "$1"`, "table.iterator.minc."+name+"=30,NoSuchClass")
		b.awaitText(".problem h2", "Settings cannot work in users")
		b.wantNoMarkup()
		s.sh(b.copyCommand())
		b.awaitText("h1", "No problems")
		if _, err := os.Stat(filepath.Join(s.dir, "ran")); err == nil {
			t.Fatalf("the shell ran a part of %q", name)
		}
	}
	b.wantQuietConsole()

	s.kill()
	b.awaitText("body", "Out of date. The server does not answer.")
	b.checkLayouts("silent")
}
