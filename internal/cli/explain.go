package cli

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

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

// ServerError puts err in the server's own words, if the server raised it.
func ServerError(err error) (raised bool, _ error) {
	exception, raised := errors.AsType[interface {
		error
		GetMsg() string
	}](err)
	if !raised {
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
	var advice []string
	if f := refused.Failure; f != nil {
		advice = append(advice, "Failing "+FailureHistory(f), RepairAdvice(f, table))
	}
	advice = append(advice, "To watch: tabletd tablets "+table,
		"After the repair, run this command again. With --wait 5m it waits for the repair.")
	return &ExitError{&serverError{refused.Msg, err}, ExitRefused, advice}
}

func FailureHistory(f *admin.Failure) string {
	return fmt.Sprintf("since %s, reason %s, attempts %d", FormatTime(f.SinceMs), f.Reason, f.Attempts)
}

func RepairAdvice(f *admin.Failure, table string) string {
	switch {
	case f.Property != nil:
		return fmt.Sprintf("To repair: correct the setting, or remove it with: tabletd config unset --table %s %s", table, ShellWord(*f.Property))
	case f.Reason == "io" || f.Reason == "catalog":
		return "To repair: make the server's volumes writable, with space to spare. Its log has the details."
	}
	return fmt.Sprintf("To repair: correct the setting with config set or config unset. To find it: tabletd config check --table %s", table)
}

var plainWord = regexp.MustCompile(`^[\w.-]+$`)

// ShellWord makes a name that someone else chose safe to paste into a shell.
func ShellWord(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
