package cli

import (
	"errors"
	"regexp"

	"tabletd/internal/status"
	"tabletd/thrift/admin"
)

// serverError puts an exception in the server's own words.
type serverError struct {
	message string
	cause   error
}

func (e *serverError) Error() string { return e.message }
func (e *serverError) Unwrap() error { return e.cause }

// javaClasses starts the proxy's messages, for the sake of Accumulo's clients.
var javaClasses = regexp.MustCompile(`^(org\.apache\.accumulo\.[\w.]+: )+`)

// undeclared starts the error of a call that has no exception for it, as login has none for etcd's.
var undeclared = regexp.MustCompile(`^Internal error processing \w+: (org\.apache\.accumulo\.[\w.]+: )+`)

// ServerError puts err in the server's own words, if the server raised it.
func ServerError(err error) (raised bool, _ error) {
	exception, raised := errors.AsType[interface {
		error
		GetMsg() string
	}](err)
	if !raised {
		if err != nil && undeclared.MatchString(err.Error()) {
			return true, &serverError{undeclared.ReplaceAllString(err.Error(), ""), err}
		}
		return false, err
	}
	return true, &serverError{javaClasses.ReplaceAllString(exception.GetMsg(), ""), err}
}

// ExplainRefusal gives a refusal its exit code, and the commands that deal with it.
func ExplainRefusal(err error, table string) error {
	refused, ok := errors.AsType[*admin.Refused](err)
	if !ok {
		return err
	}
	advice := append(FailureAdvice(refused.Failure, table), "After the repair, run this command again. With --wait 5m it waits for the repair.")
	return &ExitError{&serverError{refused.Msg, err}, ExitRefused, advice}
}

// ExplainRefusedDrain is ExplainRefusal for a drain, which tablets of any table can hold up.
func ExplainRefusedDrain(err error, address string) error {
	refused, ok := errors.AsType[*admin.Refused](err)
	if !ok {
		return err
	}
	var advice []string
	if f := refused.Failure; f != nil {
		advice = append(advice, "Failing "+status.NewFailure(f).History())
		if f.Repair != nil {
			advice = append(advice, "To repair: "+status.RepairCompactions(f, "").String())
		}
	}
	return &ExitError{&serverError{refused.Msg, err}, ExitRefused, append(advice,
		"To see every tablet that stays, and its repair: tabletd status",
		StillDraining(address),
		"After the repair, run this command again. With --wait 5m it waits for the repair.")}
}

// StillDraining is the advice after a drain that did not finish.
func StillDraining(address string) string {
	return "The server is still draining. To end that: tabletd drain --cancel " + status.ShellWord(address)
}

// FailureAdvice says how to repair and watch a table. The failure may be nil.
func FailureAdvice(f *admin.Failure, table string) (advice []string) {
	if f != nil {
		advice = append(advice, "Failing "+status.NewFailure(f).History(), "To repair: "+status.RepairCompactions(f, table).String())
	}
	return append(advice, "To watch: tabletd tablets "+table)
}
