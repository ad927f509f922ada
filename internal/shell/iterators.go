package shell

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"tabletd/internal/cli"
	"tabletd/iterator"
	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
)

var (
	allScopesFlag = &flag{short: "all", long: "all-scopes", help: "In all three scopes."}
	mincFlag      = &flag{short: "minc", long: "minor-compaction", help: "In minor compactions."}
	majcFlag      = &flag{short: "majc", long: "major-compaction", help: "In major compactions."}
	scanFlag      = &flag{short: "scan", long: "scan-time", help: "In scans."}
	scopeFlags    = []*flag{allScopesFlag, mincFlag, majcFlag, scanFlag}

	iteratorNameFlag = &flag{short: "n", long: "name", value: "NAME", help: "The iterator's name."}
	priorityFlag     = &flag{short: "p", long: "priority", value: "NUMBER", help: "Lower ones run first."}
	optionFlag       = &flag{short: "opt", long: "option", value: "NAME=VALUE", pairs: true, help: `Take these options, or with "" none, and ask for nothing.`}

	classFlag  = &flag{short: "class", long: "class-name", value: "CLASS", help: "An iterator of this class."}
	ageOffFlag = &flag{short: "ageoff", long: "ageoff", help: "An AgeOffFilter."}
	regexFlag  = &flag{short: "regex", long: "regular-expression", help: "A RegExFilter."}
	reqVisFlag = &flag{short: "reqvis", long: "require-visibility", help: "A ReqVisFilter."}
	versFlag   = &flag{short: "vers", long: "version", help: "A VersioningIterator."}
	classFlags = []*flag{classFlag, ageOffFlag, regexFlag, reqVisFlag, versFlag}

	flagClasses = map[*flag]string{ageOffFlag: "AgeOffFilter", regexFlag: "RegExFilter", reqVisFlag: "ReqVisFilter", versFlag: "VersioningIterator"}
)

// defaultIterator matches the properties that a new table is given.
var defaultIterator = regexp.MustCompile(`^table\.iterator\.\w+\.vers($|\.opt\.)`)

// description is a class's usual name, and its options in the order in which
// Accumulo's shell asks for them, which piped answers count on.
type description struct{ name, options string }

const combinerOptions = "all columns reduceOnFullCompactionOnly lossy type"

var descriptions = map[string]description{
	userIterators + "AgeOffFilter":       {"ageoff", "negate ttl currentTime"},
	userIterators + "RegExFilter":        {"regex", "negate rowRegex colfRegex colqRegex valueRegex orFields matchSubstring encoding"},
	userIterators + "ReqVisFilter":       {"reqvis", "negate"},
	userIterators + "VersioningIterator": {"vers", "maxVersions"},
	userIterators + "SummingCombiner":    {"sum", combinerOptions},
	userIterators + "MinCombiner":        {"min", combinerOptions},
	userIterators + "MaxCombiner":        {"max", combinerOptions},
}

var optionHints = map[string]string{
	"negate": "true keeps what it would drop", "ttl": "milliseconds to live", "currentTime": "milliseconds to take for now",
	"rowRegex": "a pattern for the row", "colfRegex": "a pattern for the family", "colqRegex": "a pattern for the qualifier",
	"valueRegex": "a pattern for the value", "orFields": "true if one pattern is enough", "matchSubstring": "true to match part of a field",
	"encoding": "UTF-8 if blank", "maxVersions": "how many to keep", "all": "true for every column", "columns": "FAMILY[:QUALIFIER],...",
	"reduceOnFullCompactionOnly": "true or false", "lossy": "true to skip bad values", "type": "STRING, VARLEN or FIXEDLEN",
}

func iteratorCommands() []*command {
	scoped := func(c command) *command {
		c.flags = slices.Concat([]*flag{tableFlag, namespaceFlag, iteratorNameFlag}, scopeFlags, c.flags)
		c.exclusive, c.required = append(c.exclusive, []*flag{tableFlag, namespaceFlag}), append(c.required, scopeFlags)
		return &c
	}
	return []*command{scoped(command{
		names: []string{"setiter"}, summary: "Add an iterator to a table or a namespace.",
		flags:     append([]*flag{priorityFlag, optionFlag}, classFlags...),
		exclusive: [][]*flag{classFlags}, required: [][]*flag{{priorityFlag}, classFlags},
		run: setIterator,
	}), scoped(command{
		names: []string{"listiter"}, summary: "List iterators and their options.", flags: []*flag{jsonFlag},
		run: listIterators,
	}), scoped(command{
		names: []string{"deleteiter"}, summary: "Remove an iterator.", required: [][]*flag{{iteratorNameFlag}},
		run: deleteIterator,
	})}
}

func (c *call) iteratorScopes() []proxy.IteratorScope {
	var scopes []proxy.IteratorScope
	for scope, f := range []*flag{proxy.IteratorScope_MINC: mincFlag, proxy.IteratorScope_MAJC: majcFlag, proxy.IteratorScope_SCAN: scanFlag} {
		if c.has(f) || c.has(allScopesFlag) {
			scopes = append(scopes, proxy.IteratorScope(scope))
		}
	}
	return scopes
}

func scopeName(scope proxy.IteratorScope) iterator.Scope {
	return iterator.Scope(strings.ToLower(scope.String()))
}

// setIterator stores the iterator in one write after a dry run, which attachIterator lacks.
func setIterator(c *call) error {
	owner, err := c.tableOrNamespace()
	if err != nil {
		return err
	}
	s, err := c.newIterator()
	if err != nil {
		return err
	}
	checkConflicts, name := c.Client.Proxy.CheckIteratorConflicts, owner.Table
	if name == nil {
		checkConflicts, name = c.Client.Proxy.CheckNamespaceIteratorConflicts, owner.NamespaceName
	}
	sent := &proxy.IteratorSetting{Priority: int32(s.Priority), Name: s.Name, IteratorClass: s.Class, Properties: s.Options}
	if err := checkConflicts(c.ctx, c.credential(), *name, sent, c.iteratorScopes()); err != nil {
		return err
	}
	properties := map[string]string{}
	for _, scope := range c.iteratorScopes() {
		maps.Copy(properties, s.Properties(scopeName(scope)))
	}
	return c.Client.Admin.UpdateConfig(c.ctx, c.credential(), owner, &admin.ConfigChange{ToSet: properties})
}

func (c *call) newIterator() (s iterator.Setting, err error) {
	priority, err := c.positive(priorityFlag)
	if err != nil {
		return s, err
	}
	s.Priority, s.Class = int(priority), c.text(classFlag)
	if !c.has(classFlag) {
		s.Class = userIterators + flagClasses[c.given(classFlags)[0]]
	}
	if s.Options, err = c.keyValues(optionFlag); err != nil {
		return s, err
	}
	known, described := descriptions[s.Class]
	switch s.Name = known.name; {
	case c.has(optionFlag):
	case described:
		err = c.askKnownOptions(&s, known)
	default:
		err = c.askAnyOptions(&s)
	}
	if err != nil {
		return s, cli.Advise(err, fmt.Sprintf("To be asked nothing, give the options with %v NAME=VALUE.", optionFlag))
	}
	maps.DeleteFunc(s.Options, func(_, value string) bool { return value == "" })
	if s.Name = cmp.Or(c.text(iteratorNameFlag), s.Name); s.Name == "" {
		return s, c.misuse("it needs %v, since this class has no usual name", iteratorNameFlag)
	}
	return s, s.Validate()
}

func (c *call) askKnownOptions(s *iterator.Setting, known description) (err error) {
	for option := range strings.FieldsSeq(known.options) {
		prompt := fmt.Sprintf("----------> set %s parameter %s, %s: ", strings.TrimPrefix(s.Class, userIterators), option, optionHints[option])
		if s.Options[option], err = c.ask(prompt, anAnswer); err != nil {
			return err
		}
	}
	return nil
}

func (c *call) askAnyOptions(s *iterator.Setting) error {
	name, err := c.ask("Name for iterator (enter to skip): ", anAnswer)
	if err != nil {
		return err
	}
	s.Name = strings.TrimSpace(name)
	for {
		line, err := c.ask("----------> set option (<name> <value>, hit enter to skip): ", anAnswer)
		if err != nil || strings.TrimSpace(line) == "" {
			return err
		}
		option, value, found := strings.Cut(strings.TrimLeft(line, blanks), " ")
		if !found {
			return errors.New("an option needs a name, a space and a value")
		}
		s.Options[option] = value
	}
}

type iteratorView struct {
	Name     string            `json:"name"`
	Scope    iterator.Scope    `json:"scope"`
	Priority int               `json:"priority"`
	Class    string            `json:"class"`
	Options  map[string]string `json:"options"`
}

func listIterators(c *call) error {
	owner, err := c.tableOrNamespace()
	if err != nil {
		return err
	}
	found, err := c.Client.Admin.GetConfig(c.ctx, c.credential(), owner)
	if err != nil {
		return err
	}
	views := []iteratorView{}
	for _, scope := range c.iteratorScopes() {
		settings, err := iterator.Settings(found.Effective, scopeName(scope))
		if err != nil {
			return err
		}
		for _, s := range settings {
			if !c.has(iteratorNameFlag) || s.Name == c.text(iteratorNameFlag) {
				views = append(views, iteratorView{cli.Printable(s.Name), scopeName(scope), s.Priority, cli.Printable(s.Class), printableMap(s.Options)})
			}
		}
	}
	slices.SortStableFunc(views, func(a, b iteratorView) int { return cmp.Compare(a.Name, b.Name) })
	if c.json() {
		return cli.WriteJSON(c.out, views)
	}
	c.printf("-")
	for _, v := range views {
		c.printf("-    Iterator %s, %s scope options:", v.Name, v.Scope)
		c.printf("-        iteratorPriority = %d", v.Priority)
		c.printf("-        iteratorClassName = %s", v.Class)
		for _, option := range slices.Sorted(maps.Keys(v.Options)) {
			c.printf("-        %s = %s", option, v.Options[option])
		}
	}
	c.printf("-")
	return nil
}

func deleteIterator(c *call) error {
	owner, err := c.tableOrNamespace()
	if err != nil {
		return err
	}
	before, err := c.Client.Admin.GetConfig(c.ctx, c.credential(), owner)
	if err != nil {
		return err
	}
	remove, name := c.Client.Proxy.RemoveIterator, owner.Table
	if name == nil {
		remove, name = c.Client.Proxy.RemoveNamespaceIterator, owner.NamespaceName
	}
	if err := remove(c.ctx, c.credential(), *name, c.text(iteratorNameFlag), c.iteratorScopes()); err != nil {
		return err
	}
	// A repair that removed nothing must not look like one that worked.
	if !slices.ContainsFunc(c.iteratorScopes(), func(scope proxy.IteratorScope) bool {
		_, set := before.Own[fmt.Sprintf("table.iterator.%s.%s", scopeName(scope), c.text(iteratorNameFlag))]
		return set
	}) {
		cli.Warn("no iterator %s was set here in those scopes", c.text(iteratorNameFlag))
	}
	return nil
}
