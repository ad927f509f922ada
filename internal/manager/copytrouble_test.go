package manager

import (
	"testing"
	"time"

	"tabletd/internal/tserver"
)

func TestWhichCopiesAreInTrouble(t *testing.T) {
	behind := func(lag time.Duration) *tserver.CopyStatus { return &tserver.CopyStatus{Lag: lag} }
	for name, c := range map[string]struct {
		Copy
		want string
	}{
		"a standby that keeps up":           {Copy{Standby: true, State: "following", Sent: behind(time.Second)}, "/"},
		"one that follows from afar":        {Copy{Standby: true, State: "following", Sent: behind(time.Minute)}, "lag/behind"},
		"one that catches up from files":    {Copy{Standby: true, State: "ready", Fetching: true, Sent: behind(time.Minute)}, "lag/behind"},
		"a new one":                         {Copy{Standby: true, State: "copying", Fetching: true, Sent: behind(time.Second)}, "/"},
		"a long first copy":                 {Copy{Standby: true, State: "queued", Sent: behind(time.Minute)}, "standby/copying"},
		"a ready one's dropped connection":  {Copy{Standby: true, State: "ready", Error: "full", Sent: behind(time.Second)}, "/"},
		"a first copy that fails":           {Copy{Standby: true, State: "tombstoned", Error: "full", Sent: behind(0)}, "copy/failed"},
		"a ready one that cannot follow":    {Copy{Standby: true, State: "ready", Error: "full", Sent: behind(time.Minute)}, "copy/failed"},
		"a retry that gets on":              {Copy{Move: true, State: "copying", Fetching: true, Error: "full", Sent: behind(time.Hour)}, "/"},
		"a move that keeps failing":         {Copy{Move: true, State: "tombstoned", Error: "full", Sent: behind(time.Minute)}, "copy/failed"},
		"a standby whose server is down":    {Copy{Standby: true, State: "down", Sent: behind(0)}, "standby/down"},
		"one whose server does not answer":  {Copy{Standby: true, State: "unknown", Error: "timed out", Sent: behind(time.Minute)}, "/"},
		"one whose source does not answer":  {Copy{Standby: true, State: "ready", Error: "no reply"}, "/"},
		"a move to a server that has ended": {Copy{Move: true, State: "down", Sent: behind(time.Minute)}, "/"},
	} {
		if kind, reason, cause := c.trouble(); kind+"/"+string(reason) != c.want || (cause == nil) != (kind == "") {
			t.Errorf("%s: got %s/%s (%v), want %s", name, kind, reason, cause, c.want)
		}
	}
}
