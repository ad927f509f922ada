package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"regexp"
	"strings"

	"tabletd/internal/security"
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

// explain adds what to do next to the error of a call, if any. source is where
// the credentials came from.
func (c *connection) explain(err error, source string) error {
	if _, explained := errors.AsType[*exitError](err); explained || err == nil {
		return err
	}
	if exception, ok := errors.AsType[interface {
		error
		GetMsg() string
	}](err); ok {
		err = &serverError{javaClasses.ReplaceAllString(exception.GetMsg(), ""), err}
		if !strings.HasPrefix(err.Error(), "Error "+string(security.BadCredentials)) {
			return err
		}
		return advise(err, fmt.Sprintf("The server at %s did not accept what is in %s.", c.address(), source),
			"To replace a lost password, stop the server and run: tabletd reset-password")
	}
	network, isNetwork := errors.AsType[*net.OpError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, plain := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case isNetwork && network.Op == "dial":
		return advise(fmt.Errorf("no server answers at %s: %w", c.address(), network.Err),
			"Start one with `tabletd serve`, or give its address with --server or TABLETD_SERVER.")
	case untrusted:
		return advise(err, "Give the authority's certificate with --tls-ca, and use a host name that the server's certificate lists.")
	case plain:
		return advise(err, "The server does not use TLS on that port: leave out the --tls flags.")
	case isNetwork || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, context.DeadlineExceeded):
		return advise(err, "The command may or may not have taken effect. See the server's log, and check that this is its Thrift port.",
			"A server that uses TLS needs --tls or --tls-ca, and perhaps --tls-cert and --tls-key.")
	}
	return err
}

// explainRefusal gives a refusal its exit code, and the commands that deal with it.
func explainRefusal(err error, table string) error {
	refused, ok := errors.AsType[*admin.Refused](err)
	if !ok {
		return err
	}
	var advice []string
	if f := refused.Failure; f != nil {
		advice = append(advice, "Failing "+failureHistory(f), repairAdvice(f, table))
	}
	advice = append(advice, "To watch: tabletd tablets "+table,
		"After the repair, run this command again. With --wait 5m it waits for the repair.")
	return &exitError{&serverError{refused.Msg, err}, exitRefused, advice}
}

func failureHistory(f *admin.Failure) string {
	return fmt.Sprintf("since %s, reason %s, attempts %d", formatTime(f.SinceMs), f.Reason, f.Attempts)
}

func repairAdvice(f *admin.Failure, table string) string {
	switch {
	case f.Property != nil:
		return fmt.Sprintf("To repair: correct the setting, or remove it with: tabletd config unset --table %s %s", table, shellWord(*f.Property))
	case f.Reason == "io" || f.Reason == "catalog":
		return "To repair: make the server's volumes writable, with space to spare. Its log has the details."
	}
	return fmt.Sprintf("To repair: correct the setting with config set or config unset. To find it: tabletd config check --table %s", table)
}

var plainWord = regexp.MustCompile(`^[\w.-]+$`)

// shellWord makes a name that someone else chose safe to paste into a shell.
func shellWord(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
