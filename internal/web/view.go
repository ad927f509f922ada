package web

import (
	"bytes"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"html/template"
	"net/url"
	"slices"
	"sort"
	"strconv"

	"tabletd/cell"
	"tabletd/internal/status"
	"tabletd/thrift/admin"
)

const (
	// perPage is how many servers, tables and tablets the page lists at once.
	perPage = 20
	// maxProblems and maxRunning bound lists that have no further pages.
	maxProblems, maxRunning = 20, 8
	// maxRowRunes and maxMessageRunes are where long text is cut.
	maxRowRunes, maxMessageRunes = 120, 1500
)

var (
	//go:embed page.html
	markup string
	//go:embed page.css
	style string
	//go:embed page.js
	script string

	// The style and the script are inline, and no other can apply.
	contentSecurityPolicy = "default-src 'none'; style-src " + hashSource(style) + "; script-src " + hashSource(script) +
		"; connect-src 'self'; img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

	layout = template.Must(template.New("page").Funcs(template.FuncMap{
		"style":   func() template.CSS { return template.CSS(style) },
		"script":  func() template.JS { return template.JS(script) },
		"row":     func(text string) string { return clip(text, maxRowRunes) },
		"message": func(text string) string { return clip(text, maxMessageRunes) },
	}).Parse(markup))
)

func hashSource(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

func clip(text string, most int) string {
	if runes := []rune(text); len(runes) > most {
		return string(runes[:most]) + "…"
	}
	return text
}

// query is what the address asks to see. Pages count from 1.
type query struct {
	Table, Show, Row                  string
	serverPage, tablePage, tabletPage int
}

func parseQuery(values url.Values) query {
	q := query{Table: values.Get("table"), Show: values.Get("show"), Row: values.Get("row")}
	q.tablePage, _ = strconv.Atoi(values.Get("tables")) // anything else is the first page
	q.serverPage, _ = strconv.Atoi(values.Get("servers"))
	q.tabletPage, _ = strconv.Atoi(values.Get("page"))
	return q
}

// link leaves out Row, which only chooses a page.
func (q query) link(section string) string {
	values := url.Values{"table": {q.Table}}
	if q.Show != "" {
		values.Set("show", q.Show)
	}
	for name, page := range map[string]int{"servers": q.serverPage, "tables": q.tablePage, "page": q.tabletPage} {
		if page > 1 {
			values.Set(name, strconv.Itoa(page))
		}
	}
	return "?" + values.Encode() + "#" + section
}

// filters are the values of Show, apart from none.
var filters = map[string]func(*admin.TabletInfo) bool{
	"failing":  func(t *admin.TabletInfo) bool { return t.Failure != nil || t.MajcFailure != nil },
	"not-open": func(t *admin.TabletInfo) bool { return t.State != "open" },
	"copying": func(t *admin.TabletInfo) bool {
		unsettled := func(c *admin.TabletCopy) bool { return c.Move || c.State != "following" }
		return len(t.Copies) < int(t.GetWantedStandbys()) || slices.ContainsFunc(t.Copies, unsettled)
	},
	"unflushed": func(t *admin.TabletInfo) bool { return t.MemtableBytes > 0 || t.Spills > 0 },
}

// pager places one page in a list. A link is empty if it leads nowhere.
type pager struct {
	From, To, Total             status.Count
	First, Previous, Next, Last string
}

func paginate[T any](all []T, page int, link func(page int) string) ([]T, pager) {
	last := max((len(all)+perPage-1)/perPage, 1)
	page = min(max(page, 1), last)
	from, to := (page-1)*perPage, min(page*perPage, len(all))
	p := pager{From: status.Count(from + 1), To: status.Count(to), Total: status.Count(len(all))}
	if page > 1 {
		p.First, p.Previous = link(1), link(page-1)
	}
	if page < last {
		p.Next, p.Last = link(page+1), link(last)
	}
	return all[from:to], p
}

// view is what the template shows.
type view struct {
	status.Report
	Query  query
	Charts charts

	ShownProblems                        []status.Problem
	ShownRunning                         []status.Compaction
	ShownServers                         []status.Server
	ShownTables                          []status.Table
	ShownTablets                         []status.Tablet
	ServerPager, TablePager, TabletPager pager
	Strip                                []bar
	// Found is the id of the tablet that holds Query.Row.
	Found string
	// Notice says why the tablets are not those asked for.
	Notice string
}

func newView(r status.Report, q query, c charts) *view {
	switch {
	case q.Table != "":
	case len(r.Problems) > 0 && len(r.Problems[0].Tables) > 0:
		q.Table = r.Problems[0].Tables[0]
	case len(r.Tables) > 0:
		q.Table = r.Tables[0].Name
	}
	v := &view{
		Report: r, Query: q, Charts: c,
		ShownProblems: r.Problems[:min(len(r.Problems), maxProblems)],
		ShownRunning:  r.Compactions.Running[:min(len(r.Compactions.Running), maxRunning)],
	}
	v.ShownServers, v.ServerPager = paginate(r.Servers, q.serverPage, func(page int) string {
		to := q
		to.serverPage = page
		return to.link("servers")
	})
	v.ShownTables, v.TablePager = paginate(r.Tables, q.tablePage, func(page int) string {
		to := q
		to.tablePage = page
		return to.link("tables")
	})
	return v
}

// listTablets takes the answer to a call of Tablets.
func (v *view) listTablets(tablets []*admin.TabletInfo, err error) {
	if err != nil {
		v.Notice = message(err)
		return
	}
	v.Strip = strip(tablets, func(page int) string {
		return query{Table: v.Query.Table, tablePage: v.Query.tablePage, tabletPage: page}.link("tablets")
	})
	if keep := filters[v.Query.Show]; keep != nil {
		tablets = slices.DeleteFunc(tablets, func(t *admin.TabletInfo) bool { return !keep(t) })
	}
	page := v.Query.tabletPage
	if row, err := cell.Unescape(v.Query.Row); err != nil {
		v.Notice = message(err)
	} else if len(row) > 0 {
		at := sort.Search(len(tablets), func(i int) bool { return tablets[i].EndRow == nil || bytes.Compare(row, tablets[i].EndRow) <= 0 })
		page = at/perPage + 1
		if at < len(tablets) && bytes.Compare(tablets[at].PrevEndRow, row) < 0 {
			v.Found = status.NewTablet(tablets[at]).ID
		} else {
			v.Notice = "The filter hides the tablet that holds this row."
		}
	}
	tablets, v.TabletPager = paginate(tablets, page, func(page int) string {
		to := v.Query
		to.tabletPage = page
		return to.link("tablets")
	})
	for _, t := range tablets {
		v.ShownTablets = append(v.ShownTablets, status.NewTablet(t))
	}
}

// TabletsLink leads to a table's tablets.
func (v *view) TabletsLink(table, show string) string {
	return query{Table: table, Show: show, tablePage: v.Query.tablePage}.link("tablets")
}

// RestLink leads to the tablets that a problem has no room for.
func (v *view) RestLink(p status.Problem) string {
	if p.Kind == "waiting" || p.Kind == "server" {
		return v.TabletsLink(p.Tables[0], "not-open")
	}
	if p.Kind == "drain" && p.Failure.Reason != "minc" || p.OfCopies() {
		return v.TabletsLink(p.Tables[0], "")
	}
	return v.TabletsLink(p.Tables[0], "failing")
}

// Typed shows text from the address.
func (*view) Typed(text string) string { return status.Printable(text) }

// Health is the class of the worst problem.
func (v *view) Health() string {
	switch {
	case len(v.Problems) == 0:
		return "good"
	case v.Problems[0].Grave():
		return "bad"
	}
	return "poor"
}

func (v *view) html() ([]byte, error) {
	var out bytes.Buffer
	err := layout.Execute(&out, v)
	return out.Bytes(), err
}
