package status

import (
	"bytes"
	"cmp"
	"fmt"
	"text/tabwriter"

	"tabletd/thrift/admin"
)

// Server describes one server.
type Server struct {
	Address     string `json:"address"`
	HTTPAddress string `json:"httpAddress"`
	State       string `json:"state"`
	Manager     bool   `json:"manager"`
	Version     string `json:"version"`
	// Started is nil for one that is down.
	Started           *Time  `json:"started"`
	UptimeSeconds     int64  `json:"uptimeSeconds"`
	Tablets           Count  `json:"tablets"`
	FailingTablets    Count  `json:"failingTablets"`
	MemoryUsedBytes   Bytes  `json:"memoryUsedBytes"`
	MemoryBudgetBytes Bytes  `json:"memoryBudgetBytes"`
	LogBytes          Bytes  `json:"logBytes"`
	LogLimitBytes     Bytes  `json:"logLimitBytes"`
	Error             string `json:"error,omitempty"`
}

// NewServers puts servers in words.
func NewServers(servers []*admin.ServerInfo) []Server { return each(servers, newServer) }

func newServer(s *admin.ServerInfo) Server {
	v := Server{
		Address: Printable(s.Address), HTTPAddress: Printable(s.HttpAddress), State: Printable(s.State), Manager: s.Manager,
		Version: Printable(s.Version), UptimeSeconds: s.UptimeMs / 1000, Tablets: Count(s.Tablets), FailingTablets: Count(s.FailingTablets),
		MemoryUsedBytes: Bytes(s.MemoryUsedBytes), MemoryBudgetBytes: Bytes(s.MemoryBudgetBytes),
		LogBytes: Bytes(s.LogBytes), LogLimitBytes: Bytes(s.LogLimitBytes), Error: Printable(s.GetError()),
	}
	if s.StartedMs != 0 {
		v.Started = new(Time(s.StartedMs))
	}
	return v
}

// unknown stands for a figure that only the server itself could give.
const unknown = "-"

// Answered reports whether the server gave its figures.
func (s Server) Answered() bool { return s.State == "up" || s.State == "draining" }

// Condition is the server's state, and its office if it has one.
func (s Server) Condition() string {
	if s.Manager {
		return s.State + ", manager"
	}
	return s.State
}

// Uptime says how long ago the server started.
func (s Server) Uptime() string {
	if s.Started == nil {
		return unknown
	}
	return Time(0).Until(Time(s.UptimeSeconds * 1000))
}

// Census counts the server's tablets.
func (s Server) Census() string {
	if s.State == "down" {
		return s.Tablets.String() + " waiting"
	}
	return s.Tablets.String()
}

// Failing counts the tablets whose mincs or loads fail.
func (s Server) Failing() string { return s.figure("%v", s.FailingTablets) }

// Memory says how much of its budget is used.
func (s Server) Memory() string { return s.figure("%v of %v", s.MemoryUsedBytes, s.MemoryBudgetBytes) }

// Log says how near its limit the log is.
func (s Server) Log() string { return s.figure("%v of %v", s.LogBytes, s.LogLimitBytes) }

func (s Server) figure(format string, args ...any) string {
	if !s.Answered() {
		return unknown
	}
	return fmt.Sprintf(format, args...)
}

// ServersText lays servers out for a terminal.
func ServersText(servers []Server) string {
	var text bytes.Buffer
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(columns, "SERVER\tHTTP\tSTATE\tVERSION\tUPTIME\tTABLETS\tFAILING\tMEMORY\tLOG") // into memory, as below
	for _, s := range servers {
		_, _ = fmt.Fprintf(columns, "%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n", s.Address, cmp.Or(s.HTTPAddress, unknown), s.Condition(),
			cmp.Or(s.Version, unknown), s.Uptime(), s.Census(), s.Failing(), s.Memory(), s.Log())
	}
	_ = columns.Flush()
	return text.String()
}
