package rpc

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"tabletd/internal/manager"
	"tabletd/internal/security"
	"tabletd/thrift/admin"
	"tabletd/thrift/proxy"
)

// The proxy's exceptions have no field but a message, so clients match its
// text, which Accumulo begins with the name of a Java class.
const javaPackage = "org.apache.accumulo.core.client."

var errNoMoreEntries = errors.New("the scanner has no more entries")

// text makes a message that clients can decode.
func text(message string) string { return strings.ToValidUTF8(message, "\uFFFD") }

func javaText(class string, err error) string { return text(javaPackage + class + ": " + err.Error()) }

// proxyError returns the exception for err, if any. Where a call does not
// declare it, the client gets an internal error with the same text.
func proxyError(err error) error {
	if err == nil {
		return nil
	}
	if unknown, ok := errors.AsType[*unknownSession](err); ok {
		if unknown.kind == scannerKind {
			return &proxy.UnknownScanner{Msg: text(err.Error())}
		}
		return &proxy.UnknownWriter{Msg: text(err.Error())}
	}
	if _, ok := errors.AsType[*security.Error](err); ok {
		return &proxy.AccumuloSecurityException{Msg: javaText("AccumuloSecurityException", err)}
	}
	switch manager.KindOf(err) {
	case manager.TableNotFound:
		return &proxy.TableNotFoundException{Msg: javaText("TableNotFoundException", err)}
	case manager.TableExists:
		return &proxy.TableExistsException{Msg: javaText("TableExistsException", err)}
	case manager.NamespaceNotFound:
		return &proxy.NamespaceNotFoundException{Msg: javaText("NamespaceNotFoundException", err)}
	case manager.NamespaceExists:
		return &proxy.NamespaceExistsException{Msg: javaText("NamespaceExistsException", err)}
	case manager.NamespaceNotEmpty:
		return &proxy.NamespaceNotEmptyException{Msg: javaText("NamespaceNotEmptyException", err)}
	case manager.TableOffline:
		return &proxy.AccumuloException{Msg: javaText("TableOfflineException", err)}
	}
	return &proxy.AccumuloException{Msg: javaText("AccumuloException", err)}
}

// readError is for nextK and nextEntry, whose only exception for a failure is
// the one about security.
func readError(err error) error {
	if errors.Is(err, errNoMoreEntries) {
		return &proxy.NoMoreEntriesException{Msg: err.Error()}
	}
	exception := proxyError(err)
	if _, unknown := errors.AsType[*unknownSession](err); unknown || err == nil {
		return exception
	}
	return &proxy.AccumuloSecurityException{Msg: exception.Error()}
}

// conditionalError is for updateRowsConditionally, which cannot say that a table is missing.
func conditionalError(err error) error {
	if manager.KindOf(err) == manager.TableNotFound {
		return &proxy.AccumuloException{Msg: proxyError(err).Error()}
	}
	return proxyError(err)
}

// flushError is for flush and closeWriter, where every failure is a rejection.
func flushError(table string, err error) error {
	if _, unknown := errors.AsType[*unknownSession](err); unknown || err == nil {
		return proxyError(err)
	}
	var codes []string
	if violations, ok := errors.AsType[*manager.Violations](err); ok {
		for _, kind := range violations.Kinds {
			codes = append(codes, strconv.Itoa(kind.Code))
		}
	}
	denials := ""
	if denied, ok := errors.AsType[*security.Error](err); ok {
		denials = fmt.Sprintf("%s=[%s]", table, denied.Code)
	}
	return &proxy.MutationsRejectedException{Msg: javaText("MutationsRejectedException",
		fmt.Errorf("constraint violation codes : [%s] security codes: {%s} cause: %w", strings.Join(codes, ", "), denials, err))}
}

// writeError is for updateAndFlush, where only constraints and permissions reject.
func writeError(table string, err error) error {
	_, violated := errors.AsType[*manager.Violations](err)
	_, denied := errors.AsType[*security.Error](err)
	if denied || violated && manager.KindOf(err) != manager.Invalid {
		return flushError(table, err)
	}
	return proxyError(err)
}

// adminError returns the TabletAdmin exception for err, if any.
func adminError(err error) error {
	if err == nil {
		return nil
	}
	message := text(err.Error())
	if denied, ok := errors.AsType[*security.Error](err); ok {
		return &admin.Denied{Msg: message, Code: string(denied.Code)}
	}
	if e, ok := errors.AsType[*manager.Error](err); ok {
		switch e.Kind {
		case manager.Refused:
			return &admin.Refused{Msg: message, Failure: failureToAdmin(e.Failure)}
		case manager.TableNotFound, manager.NamespaceNotFound:
			return &admin.NotFound{Msg: message}
		case manager.Invalid:
			return &admin.InvalidArgument{Msg: message}
		}
	}
	return &admin.Unavailable{Msg: message}
}
