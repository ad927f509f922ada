package security

import "fmt"

// Code is Accumulo's word for a refusal. Clients match it in the message.
type Code string

// The codes.
const (
	BadCredentials       Code = "BAD_CREDENTIALS"
	PermissionDenied     Code = "PERMISSION_DENIED"
	BadAuthorizations    Code = "BAD_AUTHORIZATIONS"
	UserExists           Code = "USER_EXISTS"
	UserDoesntExist      Code = "USER_DOESNT_EXIST"
	NamespaceDoesntExist Code = "NAMESPACE_DOESNT_EXIST"
	UnsupportedOperation Code = "UNSUPPORTED_OPERATION"
	InvalidInstanceID    Code = "INVALID_INSTANCEID"
)

// Error is a refusal on grounds of security.
type Error struct {
	Code Code
	// User and Table are empty if unknown or beside the point.
	User, Table string
	Explanation string
}

func (e *Error) Error() string {
	user := e.User
	if user == "" {
		user = "unknown"
	} else if CheckUserName(user) != nil {
		user = fmt.Sprintf("%.64q", user)
	}
	if e.Table != "" {
		user += " on table " + e.Table
	}
	return fmt.Sprintf("Error %s for user %s - %s", e.Code, user, e.Explanation)
}

// NoSuchUser returns the error for administering a user that does not exist.
func NoSuchUser(name string) *Error {
	return &Error{Code: UserDoesntExist, User: name, Explanation: "The user does not exist"}
}
