package abi

import (
	"context"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"tabletd/cell"
)

const (
	// MaxSaidBytes limits what is kept of a guest's own words.
	MaxSaidBytes = 1024

	maxClasses        = 1024
	maxClassNameBytes = 1024
)

// Sandbox runs modules on behalf of one user of one table, or of its compactions.
type Sandbox interface {
	// Classes returns those of the modules in a classpath, waiting while they are
	// compiled. Its error quotes no cell.
	Classes(ctx context.Context, classpath string) ([]Class, error)
}

// Class is an iterator or a constraint in a module.
type Class struct {
	Name string
	Kind Kind
	// Path is where the module was read.
	Path   string
	Module Module
}

// Module answers requests. It is safe for concurrent use.
type Module interface {
	// Call appends the response to dst. It fails with a [*Failure], or with the cause of ctx's end.
	Call(ctx context.Context, dst, request []byte) ([]byte, error)
	// MaxBytes is the limit on a request, and on a response.
	MaxBytes() int
}

type sandboxKey struct{}

// WithSandbox returns a context under which package iterator finds classes in modules.
// Like the caller's identity, which it embodies, a sandbox goes with a request.
func WithSandbox(ctx context.Context, s Sandbox) context.Context {
	return context.WithValue(ctx, sandboxKey{}, s)
}

// SandboxOf returns ctx's sandbox, or nil.
func SandboxOf(ctx context.Context) Sandbox {
	s, _ := ctx.Value(sandboxKey{}).(Sandbox)
	return s
}

// Failure is a call that went wrong.
type Failure struct {
	// Problem is in the server's words, and quotes no cell.
	Problem string
	// Said is in the guest's. It may quote any cell that its instance has ever seen.
	Said string
	// AnyLabel says that Said is about cells of no one label, and comes from a guest that sees every label.
	AnyLabel bool
}

// Failf returns a failure with no words of the guest's.
func Failf(format string, args ...any) *Failure {
	return &Failure{Problem: fmt.Sprintf(format, args...)}
}

// Quote makes a guest's words one line of limited length.
func Quote(said []byte) string {
	return cell.Escape([]byte(strings.Join(strings.Fields(string(said[:min(len(said), MaxSaidBytes)])), " ")))
}

func (f *Failure) Error() string {
	if f.Said == "" {
		return f.Problem
	}
	return f.Problem + ": " + f.Said
}

// Redacted is Error for logs.
func (f *Failure) Redacted() string {
	if f.Said == "" {
		return f.Problem
	}
	return f.Problem + " (its text is withheld: it may quote cells)"
}

// Malformed is the failure of a response that cannot be read.
func Malformed() *Failure { return Failf("the guest's response is malformed") }

// OpenResponse returns a reader of a response's results, or its failure with the item that caused it.
func OpenResponse(response []byte) (results Reader, item uint32, failure *Failure) {
	r := NewReader(response)
	switch status := r.Number(); {
	case status == Done && r.OK():
		return r, NoItem, nil
	case status == Failed:
		if item, said := r.Number(), r.Field(); r.End() == nil {
			return Reader{}, item, &Failure{Problem: "the guest failed", Said: Quote(said)}
		}
	}
	return Reader{}, NoItem, Malformed()
}

// DescribeClasses asks a module for its classes.
func DescribeClasses(ctx context.Context, m Module) ([]Class, error) {
	response, err := m.Call(ctx, nil, AppendHeader(nil, Describe, new(Setup)))
	if err != nil {
		return nil, err
	}
	r, _, failure := OpenResponse(response)
	if failure != nil {
		return nil, failure
	}
	n := r.Count()
	if n > maxClasses {
		return nil, Failf("it has %d classes, and the limit is %d", n, maxClasses)
	}
	classes := make([]Class, n)
	for i := range classes {
		classes[i] = Class{Kind: Kind(r.Number()), Name: string(r.Field()), Module: m}
	}
	if r.End() != nil {
		return nil, Malformed()
	} else if n == 0 {
		return nil, Failf("it has no classes (a Go guest registers them in init, since main never runs)")
	}
	for _, c := range classes {
		if !isClassName(c.Name) {
			return nil, Failf("the class name %.100q is empty or too long, or has a comma, a space or what cannot be printed", c.Name)
		} else if c.Kind < Filter || c.Kind > Constraint {
			return nil, Failf("class %s is of the unknown kind %d", c.Name, c.Kind)
		}
	}
	return classes, nil
}

func isClassName(name string) bool {
	return name != "" && len(name) <= maxClassNameBytes && utf8.ValidString(name) &&
		!strings.ContainsFunc(name, func(r rune) bool { return r == ',' || r == ' ' || !unicode.IsPrint(r) })
}

// Is reports whether a class of this kind would have a Java type in Accumulo.
func (k Kind) Is(javaType string) bool {
	if javaType == "java.lang.Object" {
		return true
	}
	name, ok := strings.CutPrefix(javaType, "org.apache.accumulo.core.")
	switch {
	case !ok:
		return false
	case k == Constraint:
		return name == "data.constraints.Constraint" || name == "constraints.Constraint"
	}
	return name == "iterators.SortedKeyValueIterator" || k == Filter && name == "iterators.Filter" || k == Combiner && name == "iterators.Combiner"
}
