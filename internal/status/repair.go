package status

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"tabletd/cell"
	"tabletd/thrift/admin"
)

// Repair says what to do about a failure.
type Repair struct {
	// Advice is a sentence with no capital and no full stop. Command, if there
	// is one, carries out its last clause.
	Advice  string `json:"advice"`
	Command string `json:"command,omitempty"`
}

func (r Repair) String() string {
	if r.Command == "" {
		return r.Advice + "."
	}
	return r.Advice + " with: " + r.Command
}

// RepairTablet is for a tablet that has a Failure.
func RepairTablet(t *admin.TabletInfo) Repair {
	if t.State == "error" {
		return repairLoad(t.Failure, t.Table)
	}
	return RepairCompactions(t.Failure, t.Table)
}

// RepairCompactions is for a table whose compactions, or their dry run, fail.
func RepairCompactions(f *admin.Failure, table string) Repair {
	switch {
	case f.Repair != nil && !typeable(f.Repair.GetChange()):
		return Repair{Advice: "correct or remove the setting through a Thrift client, since no command line can name it"}
	case f.Repair != nil:
		return changeSettings(f)
	case f.Reason == "context" && strings.Contains(f.Message, ".wasm"):
		return Repair{"put a working module at that path on every server, which takes it up by itself, and try the result", command("config", "check", "--table", table)}
	case f.Property != nil || f.Reason == "chooser" || f.Reason == "iterator" || f.Reason == "context":
		return Repair{"correct the setting where it is made, which may be the site file, and try the result", command("config", "check", "--table", table)}
	case strings.Contains(f.Message, "corrupt file"):
		return Repair{"stop the server, and list the damage", command("check")}
	case blamesEtcd(f):
		return repairEtcd
	case f.Reason == "io" || f.Reason == "catalog":
		return Repair{Advice: "make the server's volumes writable, with space to spare"}
	case f.Reason == "stalled":
		return Repair{"repair the volume or remove the iterator that hangs; list the table's settings", command("config", "get", "--table", table)}
	}
	return Repair{Advice: "read the server's log, which has the details"}
}

var repairEtcd = Repair{Advice: "repair etcd, or the way to it; the server tries again by itself"}

func blamesEtcd(f *admin.Failure) bool {
	return f.Reason == "catalog" && strings.Contains(f.Message, "etcd")
}

// typeable reports whether a command would get the keys whole. A shell cuts a word at
// a NUL, and config set a pair at its first =: what is left names another property.
func typeable(change *admin.ConfigChange) bool {
	for key := range change.ToSet {
		if strings.ContainsAny(key, "=\x00") {
			return false
		}
	}
	return !strings.Contains(strings.Join(change.ToUnset, ""), "\x00")
}

func changeSettings(f *admin.Failure) Repair {
	scope, change := f.Repair.GetScope(), f.Repair.GetChange()
	words, advice := []string{"config", "unset"}, "correct the setting, or remove it"
	switch {
	case len(change.ToSet) > 0 && f.Reason == "chooser":
		words[1], advice = "set", "correct the setting, or let the table's files go to any volume"
	case len(change.ToSet) > 0:
		words[1], advice = "set", "delete the cell, or have the combiner drop for good the values that it cannot read"
	case f.Iterator != nil && f.Reason != "context":
		advice = "correct the iterator or, if the data can do without it, remove it"
	}
	if scope.Table != nil {
		words = append(words, "--table", *scope.Table)
	} else if scope.NamespaceName != nil {
		words = append(words, "--namespace", *scope.NamespaceName)
	}
	for _, key := range slices.Sorted(maps.Keys(change.ToSet)) {
		words = append(words, key+"="+change.ToSet[key])
	}
	return Repair{advice, command(append(words, change.ToUnset...)...)}
}

func repairLoad(f *admin.Failure, table string) Repair {
	switch {
	case blamesEtcd(f):
		return repairEtcd
	case f.Reason == "catalog":
		return Repair{Advice: "repair the data directory's disk; the server tries again by itself"}
	case strings.Contains(f.Message, "tabletd salvage"):
		return Repair{"stop the server, and see what can be recovered", command("salvage", "--dry-run")}
	}
	return Repair{"put back what is missing or repair its volume, then try again", command("load", table)}
}

// repairCluster is for a problem that is with servers, not with a table.
func repairCluster(p *admin.Problem) Repair {
	var server string
	if len(p.Servers) > 0 {
		server = p.Servers[0]
	}
	restart := "start the server that was at " + Printable(server) + " again, with the same --data-dir"
	switch reason := p.Failure.Reason; {
	case p.Kind == "server":
		return Repair{Advice: "look at its process and log, and at the network to its Thrift port; if it hangs, kill it and start it again"}
	case p.Kind == "waiting" && reason == "private":
		return Repair{Advice: restart + "; they have no standby, so if that directory is lost, only a backup has their rows"}
	case p.Kind == "waiting" && reason == "standby":
		return Repair{restart + "; if that directory is lost, see what their standbys can take over", command(withTable(p, "promote")...)}
	case p.Kind == "waiting":
		return Repair{Advice: "start a server that has all their volumes"}
	case reason == "minc":
		return Repair{"end the failure of its minor compactions, then wait for it to empty", command("drain", server, "--wait", "5m")}
	case reason == "private":
		return Repair{"repair the tablets that cannot load, whose logs no other server can read, then wait for it to empty", command("drain", server, "--wait", "5m")}
	case reason == "copy":
		return Repair{"end the failure of the copies, or drain the server that they go to, then wait for it to empty", command("drain", server, "--wait", "5m")}
	}
	return Repair{"start another server that has the same volumes, or end the drain", command("drain", server, "--cancel")}
}

// repairCopies is for a problem with copies, whose server is their target.
func repairCopies(p *admin.Problem) Repair {
	var server string
	if len(p.Servers) > 0 {
		server = Printable(p.Servers[0])
	}
	watch := command(withTable(p, "copies")...)
	switch p.Failure.Reason {
	case "placement":
		return Repair{Advice: "start another server, end a drain, or lower table.standby.count"}
	case "down":
		return Repair{Advice: "start the server that was at " + server + " again; after manager.standby.down.time other servers, if there are any, get its standbys"}
	case "copying":
		return Repair{"wait, or raise tserver.copy.rate.max; watch them", watch}
	case "behind":
		return Repair{"look at the disk of " + server + " and the network to it, or raise tserver.copy.rate.max; watch them", watch}
	}
	return Repair{"remove the cause, at " + server + " or on the way to it; they are tried again by themselves, and you can watch them", watch}
}

// withTable narrows a command to the problem's table, if it has just one.
func withTable(p *admin.Problem, name string) []string {
	if len(p.Tables) == 1 {
		return []string{name, p.Tables[0]}
	}
	return []string{name}
}

func command(words ...string) string { return "tabletd " + strings.Join(each(words, ShellWord), " ") }

// A word that starts with = is a command's path in zsh.
var plainWord = regexp.MustCompile(`^[\w./][\w./:,=-]*$|^--\w[\w-]*$`)

// ShellWord makes text that someone else chose one printable word of a shell.
func ShellWord(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	if escaped := cell.Escape([]byte(word)); escaped != word {
		// With no quote inside, it stays inert even in a shell that lacks $'...'.
		return "$'" + strings.ReplaceAll(escaped, "'", `\x27`) + "'"
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
