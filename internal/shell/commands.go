package shell

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/agnivade/levenshtein"

	"tabletd/internal/cli"
)

// Flags that commands of several kinds take.
var (
	helpFlag         = &flag{short: "?", long: "help"}
	jsonFlag         = &flag{long: "json", help: "Print JSON."}
	outputFlag       = &flag{short: "o", long: "output", value: aFile, help: "Write to this file."}
	noPaginationFlag = &flag{short: "np", long: "no-pagination", help: "No effect: output is never paged."}
	forceFlag        = &flag{short: "f", long: "force", help: "Do not ask."}
	tableFlag        = &flag{short: "t", long: "table", value: aTable, help: "This table, instead of the current one."}
	namespaceFlag    = &flag{short: "ns", long: "namespace", value: aNamespace, help: "This namespace."}
	patternFlag      = &flag{short: "p", long: "pattern", value: "REGEX", help: "The tables whose whole names match."}
)

// otherCommands are the rest of Accumulo 2.1's.
const otherCommands = `about addauths authenticate classpath clear clonetable cls constraint debug deleteauths deletemany
	deletescaniter deleteshelliter execfile extension fate formatter getgroups info
	interpreter listbulk listcompactions listscans listshelliter listtablets maxrow namespacepermissions ping renamenamespace
	script setgroups setscaniter setshelliter sleep summaries systempermissions tablepermissions trace`

// allCommands is in the order of the help.
func allCommands() []*command {
	return slices.Concat(tableCommands(), namespaceCommands(), cellCommands(), tabletCommands(), transferCommands(),
		[]*command{configCommand()}, iteratorCommands(), userCommands(), permissionCommands(),
		[]*command{historyCommand(), helpCommand(), {
			names: []string{"exit", "quit", "bye"}, summary: "Leave the shell.",
			run: func(c *call) error { c.exited = true; return nil },
		}})
}

func findCommand(name string) (*command, error) {
	commands := allCommands()
	if i := slices.IndexFunc(commands, func(c *command) bool { return slices.Contains(c.names, name) }); i >= 0 {
		return commands[i], nil
	}
	// A stray word may be a password, so it is not repeated.
	const compared, nearMiss = 32, 2
	distance := func(c *command) int {
		return levenshtein.ComputeDistance(strings.ToLower(name[:min(len(name), compared)]), c.names[0])
	}
	message := "there is no such command"
	nearest := slices.MinFunc(commands, func(a, b *command) int { return cmp.Compare(distance(a), distance(b)) })
	if slices.Contains(strings.Fields(otherCommands), name) {
		message = fmt.Sprintf("Accumulo's command %s is not supported", name)
	} else if distance(nearest) <= nearMiss {
		message += "; the nearest is " + nearest.names[0]
	}
	return nil, &cli.ExitError{Err: errors.New(message), Code: cli.ExitUsage, Advice: []string{"For the commands: help"}}
}

func (c *command) usage() string {
	usage := c.names[0]
	for _, arg := range c.args {
		usage += " " + string(arg)
	}
	if len(c.flags) > 0 {
		usage += " [FLAGS]"
	}
	return usage
}

func helpCommand() *command {
	return &command{
		names: []string{"help", "?"}, summary: "List the commands, or the flags of some.",
		args: []placeholder{someCommand}, flags: []*flag{noPaginationFlag, {short: "nw", long: "no-wrap", help: "No effect: lines are never wrapped."}},
		run: help,
	}
}

func help(c *call) error {
	columns := tabwriter.NewWriter(c.out, 0, 0, 2, ' ', 0)
	row := func(format string, args ...any) { _, _ = fmt.Fprintf(columns, format+"\n", args...) }
	if len(c.args) == 0 {
		for _, listed := range allCommands() {
			row("%s\t%s", strings.Join(listed.names, ", "), listed.summary)
		}
	}
	for _, name := range c.args {
		found, err := findCommand(name)
		if err != nil {
			return err
		}
		row("Usage: %s\n%s", found.usage(), found.summary)
		for _, f := range found.flags {
			names := f.String()
			if f.short != "" {
				names += ", --" + f.long
			}
			row("  %s %s\t%s", names, f.value, f.help)
		}
	}
	return columns.Flush()
}
