package main

import (
	"embed"
	"io"
	"strings"
	"text/template"

	"github.com/alecthomas/kong"
)

//go:embed completion/*.tmpl
var completionTemplates embed.FS

type completionCommand struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"bash, zsh or fish."`
}

func (*completionCommand) Help() string {
	return "To load it, run `eval \"$(tabletd completion bash)\"`, the same for zsh, or `tabletd completion fish | source`."
}

// completionLevel is what may follow a command. A level without Words takes file names.
type completionLevel struct {
	// Path is the command's words, such as "tabletd config set".
	Path         string
	Words, Flags []completionWord
}

type completionWord struct {
	Text, Help string
	TakesValue bool
}

func (c *completionCommand) Run(parsed *kong.Context, out io.Writer) error {
	quote := map[string]*strings.Replacer{
		"zsh":  strings.NewReplacer(`'`, `'\''`, `\`, `\\`),
		"fish": strings.NewReplacer(`'`, `\'`, `\`, `\\`),
	}[c.Shell]
	script, err := template.New(c.Shell+".tmpl").
		Funcs(template.FuncMap{"quote": func(text string) string { return "'" + quote.Replace(text) + "'" }}).
		ParseFS(completionTemplates, "completion/"+c.Shell+".tmpl")
	if err != nil {
		return err
	}
	return script.Execute(out, completionLevels(parsed.Model.Node, parsed.Model.Name))
}

func completionLevels(node *kong.Node, path string) []completionLevel {
	level := completionLevel{Path: path}
	for _, group := range node.AllFlags(true) {
		for _, flag := range group {
			level.Flags = append(level.Flags, completionWord{"--" + flag.Name, flag.Help, !flag.IsBool()})
		}
	}
	if len(node.Positional) > 0 && node.Positional[0].Enum != "" {
		level.Words = viewEach(node.Positional[0].EnumSlice(), func(value string) completionWord { return completionWord{Text: value} })
	}
	var below []completionLevel
	for _, child := range node.Children {
		if !child.Hidden {
			level.Words = append(level.Words, completionWord{Text: child.Name, Help: child.Help})
			below = append(below, completionLevels(child, path+" "+child.Name)...)
		}
	}
	return append(below, level)
}
